# Heston's stochastic volatility.
_target_: sigcli.Heston
spot: 100.0
rate: 0.05 # continuously compounded, a year
dividend: 0.0 # a continuous yield
v0: 0.04 # today's variance
kappa: 1.5 # the speed of mean reversion
theta: 0.04 # the long-run variance
vol_of_vol: 0.3
rho: -0.7 # the correlation of price and variance
