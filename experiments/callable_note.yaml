# The callable reverse convertible in Becker, Cheridito and Jentzen (2019), Table 3.
defaults:
  - override /solver: dual
  - override /model: gbm
  - override /payoff: note

steps: 252
model:
  assets: 2
  rate: 0.0
  correlation: 0.6
  proportional_dividends: [[125/252, 0.05]]
payoff:
  coupon: 7/12
  issuer_call: true
  knock_in: 70.0
