"""Optimal stopping: the exercise rule, the dual martingale, and the bounds that they give."""
