# Sweep: max-calls on two and five assets.
defaults:
  - max_call
  - _self_

sweeps:
  - model.assets: 2,5
    model.spot: 90,100
