# The put under rough Bergomi in Pelizzari's example notebook for arXiv 2312.03444.
# Its `published` ends are that notebook's output, from smaller samples than the paper uses.
defaults:
  - override /solver: dual
  - override /model: rough_bergomi
  - override /payoff: put

model:
  forward_variance: 0.09
payoff:
  strike: 110.0
  exercise_dates: 12
