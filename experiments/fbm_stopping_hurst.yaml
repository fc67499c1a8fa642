# Sweep: stopping fractional Brownian motion, over H.
defaults:
  - fbm_stopping
  - _self_

labels:
  price: value
sweeps:
  - model.hurst: 0.1,0.3,0.5,0.7,0.9,1
