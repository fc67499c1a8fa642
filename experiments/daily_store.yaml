# A store of gas with daily moves, on a seasonal curve from 1 April.
defaults:
  - override /solver: dual
  - override /model: mean_reverting
  - override /payoff: storage

horizon: 364/365
model:
  rate: 0.0
  speed: 46.659
  volatility: 1.0646
  forwards:
    - [30/365, 26]
    - [61/365, 25]
    - [91/365, 23]
    - [122/365, 22]
    - [153/365, 21.5]
    - [183/365, 21]
    - [214/365, 20.8]
    - [244/365, 20.7]
    - [275/365, 22]
    - [306/365, 23]
    - [334/365, 24]
    - [365/365, 25.5]
payoff:
  capacity: 100
  exercise_dates: 364
