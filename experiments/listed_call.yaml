# The call with the term sheet of listed_put.
defaults:
  - override /solver: dual
  - override /model: gbm
  - override /payoff: call

valuation_date: 2027-01-04
horizon: 2027-07-05
model:
  volatility: 0.25
  rate: [[2027-04-05, 0.045], [2027-07-05, 0.035]]
  cash_dividends: [[2027-03-18, 1.5], [2027-06-17, 1.5]]
payoff:
  exercise_dates: [2027-02-03, 2027-03-17, 2027-04-05, 2027-06-16, 2027-07-05]
