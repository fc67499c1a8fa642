# The take-or-pay contract over 31 days of Lemaire, Pagès and Yeo.
defaults:
  - override /solver: dual
  - override /model: mean_reverting
  - override /payoff: take_or_pay

horizon: 31/365
model:
  forwards: [[1.0, 20.0]]
  rate: 0.0
  speed: 4.0
  volatility: 0.7
payoff:
  strike: 20.0
  volume: [0, 6]
  total: [140, 200]
  exercise_dates: 31
