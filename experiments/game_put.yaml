# A put that its writer may cancel for a penalty of 5, on 50 dates after today.
defaults:
  - override /solver: dual
  - override /model: gbm
  - override /payoff: put

horizon: 0.5
model:
  rate: 0.06
  volatility: 0.4
payoff:
  cancel_penalty: 5.0
  first_exercise: 0.01
