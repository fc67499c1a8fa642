# Carmona and Touzi's swing put: five rights, with a tenth of a year between any two.
defaults:
  - override /solver: dual
  - override /model: gbm
  - override /payoff: put

model:
  volatility: 0.3
payoff:
  rights: 5
  waiting: 0.1
