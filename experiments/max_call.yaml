# The call on the dearer of two assets in Becker, Cheridito and Jentzen (2019), Table 1.
defaults:
  - override /solver: dual
  - override /model: gbm
  - override /payoff: max_call

horizon: 3.0
model:
  dividend: 0.1
payoff:
  exercise_dates: 9
