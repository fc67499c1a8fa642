"""The run folder: its plan, results and stored rules."""
