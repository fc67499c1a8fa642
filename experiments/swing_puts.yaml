# Sweep: a put with up to twelve rights on monthly dates.
defaults:
  - override /solver: dual
  - override /model: gbm
  - override /payoff: put

model:
  spot: 30.0
  rate: 0.14
  dividend: 0.02
  volatility: 0.4
payoff:
  strike: 30.0
  exercise_dates: 12

sweeps:
  - payoff.rights: 1,3,6,12
