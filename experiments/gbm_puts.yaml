# Sweep: the 20 puts of Longstaff and Schwartz.
defaults:
  - gbm_put
  - _self_

sweeps:
  - horizon: 1,2
    model.volatility: 0.2,0.4
    model.spot: 36,38,40,42,44
