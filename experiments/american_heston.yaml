# Ikonen and Toivanen's put under Heston, with exercise at any time.
defaults:
  - override /solver: dual
  - override /model: heston
  - override /payoff: put

horizon: 0.25
model:
  spot: 10.0
  rate: 0.1
  v0: 0.0625
  kappa: 5.0
  theta: 0.16
  vol_of_vol: 0.9
  rho: 0.1
payoff:
  strike: 10.0
  exercise_dates: american
