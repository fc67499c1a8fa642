# Study: the approximators, by gap and time.
defaults:
  - rough_bergomi_put
  - _self_

sweeps:
  - approximator: linear,rff,mlp,resnet
