# A put on a basket of five unequal, correlated assets.
defaults:
  - basket_put
  - _self_

model:
  assets: 5
  spot: [80, 90, 100, 110, 120]
  volatility: [0.15, 0.2, 0.25, 0.3, 0.35]
  dividend: [0, 0.01, 0.02, 0.03, 0.04]
  correlation:
    - [1.0, 0.6, 0.4, 0.2, 0.0]
    - [0.6, 1.0, 0.5, 0.3, 0.1]
    - [0.4, 0.5, 1.0, 0.4, 0.2]
    - [0.2, 0.3, 0.4, 1.0, 0.5]
    - [0.0, 0.1, 0.2, 0.5, 1.0]
payoff:
  weights: [0.3, 0.25, 0.2, 0.15, 0.1]
