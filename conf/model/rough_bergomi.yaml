# Rough Bergomi: a lognormal variance with a fractional kernel.
_target_: sigcli.RoughBergomi
spot: 100.0
rate: 0.05 # continuously compounded, a year
dividend: 0.0 # a continuous yield
forward_variance: 0.04 # a number, or piecewise flat as [[until, value], …]
eta: 1.9 # the volatility of the variance
rho: -0.9 # the correlation of price and variance, in [-1, 0]
hurst: 0.07 # in (0, 1/2]
