# gbm, fitted to option quotes.
_target_: sigcli.GBM
spot: 100.0
rate: 0.0
dividend: 0.0
cash_dividends: null
volatility: 0.2
assets: 1
correlation: 0.0
