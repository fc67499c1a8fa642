# Pays the highest price so far, less the price.
defaults:
  - override /solver: dual
  - override /model: gbm
  - override /payoff: lookback_put

payoff:
  exercise_dates: 50
