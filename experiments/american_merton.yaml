# Surkov's put under Merton's model, with exercise at any time.
defaults:
  - override /solver: dual
  - override /model: merton
  - override /payoff: put

horizon: 0.25
payoff:
  exercise_dates: american
