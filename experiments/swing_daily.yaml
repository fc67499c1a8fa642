# Fifty rights to buy a commodity at the strike, on any days of a year.
defaults:
  - override /solver: dual
  - override /model: mean_reverting
  - override /payoff: call

payoff:
  exercise_dates: 365
  rights: 50
