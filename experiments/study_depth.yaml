# Study: the gap against signature depth, with and without state features.
defaults:
  - fbm_stopping
  - _self_

sweeps:
  - signature.with_state: false,true
    signature.depth: 1,2,3,4,5
