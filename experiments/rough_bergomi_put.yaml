# The put under rough Bergomi of Bayer, Pelizzari and Schoenmakers (arXiv 2312.03444).
defaults:
  - override /solver: dual
  - override /model: rough_bergomi
  - override /payoff: put

model:
  forward_variance: 0.09
payoff:
  strike: 110.0
  exercise_dates: 12
