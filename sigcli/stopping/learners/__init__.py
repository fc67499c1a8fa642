"""What fits the continuation values and the martingale. Nothing here knows any one contract."""
