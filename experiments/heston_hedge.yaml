# The mean squared error of hedging a call with the stock alone: Abi Jaber and Gérard's case.
defaults:
  - override /solver: deep_control
  - override /model: heston
  - override /payoff: hedge
  - override /claim: call

horizon: 0.5
steps: 126
claim:
  strike: 1.0
model:
  spot: 1.0
  rate: 0.0
  v0: 0.0625
  kappa: 4.0
  theta: 0.0625
  vol_of_vol: 0.7
  rho: -0.7
