"""Positions in assets, chosen step by step: hedging a claim, or trading without one."""
