# Study: the gap against signature depth, with and without state features.
defaults:
  - fbm_stopping
  - _self_
  - override /approximator: mlp

approximator:
  updates: 1000 # the same for all, where the default depends on the features
labels:
  price: value
sweeps:
  - signature.with_state: false,true
    signature.depth: 0,1,2,3,4,5
