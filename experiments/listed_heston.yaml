# The term sheet of listed_put under Heston, with exercise on each of its 182 days.
defaults:
  - override /solver: dual
  - override /model: heston
  - override /payoff: put

valuation_date: 2027-01-04
horizon: 2027-07-05
model:
  v0: 0.0625
  theta: 0.0625
  rate: [[2027-04-05, 0.045], [2027-07-05, 0.035]]
  cash_dividends: [[2027-03-18, 1.5], [2027-06-17, 1.5]]
payoff:
  exercise_dates: 182
