# Table 2 of the paper: optimal execution under a fractional price.
defaults:
  - override /model: fbm
  - override /payoff: execution

layout: paper
# A job that sets its depth has the paper's features, without fading terms.
sweeps:
  - solver: expected_signature
    model.hurst: &hurst 1/16,1/8,1/4,1/2,3/4,7/8
    signature.depth: 1,2,3,4
  - solver: linear_control
    model.hurst: *hurst
    signature.depth: 1,2,3,4,5
  - solver: deep_control
    model.hurst: *hurst
    signature.depth: 1,2,3,4,5
  - solver: linear_control
    solver.time_varying: true
    model.hurst: *hurst
    signature.depth: 1,2,3,4,5
  - solver: linear_control
    solver.time_varying: true
    signature.fading: true # the level and seven fading terms
    model.hurst: *hurst
    signature.depth: 1
