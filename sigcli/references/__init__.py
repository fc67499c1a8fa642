"""Closed forms, exact optima and published figures: for reports and tests, never for a solver."""
