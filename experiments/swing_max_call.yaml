# Three rights to a call on the dearest of five assets.
defaults:
  - override /solver: dual
  - override /model: gbm
  - override /payoff: max_call

horizon: 3.0
model:
  assets: 5
  spot: 90.0
  rate: 0.0
  dividend: 0.15
payoff:
  exercise_dates: 49
  rights: 3
