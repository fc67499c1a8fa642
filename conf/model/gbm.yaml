# Geometric Brownian motion, for one asset or several.
_target_: sigcli.GBM
spot: 100.0
rate: 0.05
dividend: 0.0
volatility: 0.2
assets: 1
correlation: 0.0
