# Twenty-one strikes of the put under rough Heston, from one fit.
defaults:
  - rough_heston_put
  - _self_

payoff:
  strike: [80, 82, 84, 86, 88, 90, 92, 94, 96, 98, 100, 102, 104, 106, 108, 110, 112, 114, 116, 118, 120]
