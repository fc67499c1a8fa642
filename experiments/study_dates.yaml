# Study: the price against the number of exercise dates.
defaults:
  - rough_heston_put
  - _self_

steps: 256
sweeps:
  - payoff.exercise_dates: 1,4,16,256
