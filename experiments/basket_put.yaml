# A put on the mean of three independent assets.
defaults:
  - override /solver: dual
  - override /model: gbm
  - override /payoff: basket_put

model:
  assets: 3
payoff:
  exercise_dates: 10
