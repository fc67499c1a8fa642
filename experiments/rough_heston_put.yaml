# The put under rough Heston of Bayer and Breneis (arXiv 2310.04146).
defaults:
  - override /solver: dual
  - override /model: rough_heston
  - override /payoff: put

model:
  rate: 0.06
  v0: 0.02
  theta: 1/15 # 0.02 / kappa
payoff:
  strike: 105.0
  exercise_dates: 16
