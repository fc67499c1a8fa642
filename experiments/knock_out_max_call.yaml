# The max-call with a barrier in Ciocan and Mišić, "Interpretable optimal stopping".
defaults:
  - override /solver: dual
  - override /model: gbm
  - override /payoff: max_call

horizon: 53/18
steps: 53
model:
  assets: 4
payoff:
  exercise_dates: 53
  knock_out: [null, 170.0]
