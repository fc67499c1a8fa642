# The put on three independent assets of Alfonsi, Kebaier and Lelong (arXiv 2602.09950).
defaults:
  - override /solver: dual
  - override /model: gbm
  - override /payoff: basket_put

model:
  assets: 3
payoff:
  exercise_dates: 10
