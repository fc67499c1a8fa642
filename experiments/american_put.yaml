# The default put, with exercise at any time.
defaults:
  - override /solver: dual
  - override /model: gbm
  - override /payoff: put

payoff:
  exercise_dates: american
