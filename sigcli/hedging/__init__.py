"""Hedging a claim, or trading without one: positions in assets, chosen step by step."""
