# A store of gas with weekly moves, which sells twice as fast as it buys.
defaults:
  - override /solver: dual
  - override /model: mean_reverting
  - override /payoff: storage

model:
  spot: 20.0
  level: 20.0
  rate: 0.03
  speed: 12.0
  volatility: 1.0
payoff:
  withdrawal: 2
  cost: 0.1
  exercise_dates: 52
