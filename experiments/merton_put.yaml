# A put with 12 dates, on a price that may crash.
defaults:
  - override /solver: dual
  - override /model: merton
  - override /payoff: put

payoff:
  exercise_dates: 12
