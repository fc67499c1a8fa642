# A five-year payer swaption with half-yearly exercise from the first year on.
defaults:
  - override /solver: dual
  - override /model: hull_white
  - override /payoff: swaption

model:
  rate: 0.01
  speed: 0.03
payoff:
  fixed_rate: 0.011
  period: 0.5
  maturity: 5.0
  first_exercise: 1.0
