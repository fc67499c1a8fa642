# Study: the approximators, by gap and time.
defaults:
  - rough_bergomi_put
  - _self_

labels:
  published: example notebook
panels: [gap, seconds]
sweeps:
  - approximator: linear,rff,mlp,resnet
