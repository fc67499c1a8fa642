# The first put of Longstaff and Schwartz (2001), Table 1.
defaults:
  - override /solver: dual
  - override /model: gbm
  - override /payoff: put

model:
  spot: 36.0
  rate: 0.06
payoff:
  strike: 40.0
  exercise_dates: ${per_year:50,${horizon}}
