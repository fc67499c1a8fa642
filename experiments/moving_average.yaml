# Pays the price less the mean of its last ten fixings.
defaults:
  - override /solver: dual
  - override /model: gbm
  - override /payoff: moving_average

horizon: 0.2
model:
  volatility: 0.3
payoff:
  window: 10
  first_exercise: 0.04
