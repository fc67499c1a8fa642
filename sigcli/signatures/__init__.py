"""Signatures and log-signatures of piecewise linear paths, at every step."""
