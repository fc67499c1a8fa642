# A put on the mean of monthly prices.
defaults:
  - override /solver: dual
  - override /model: gbm
  - override /payoff: asian_put

payoff:
  exercise_dates: 12
