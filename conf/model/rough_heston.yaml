# Heston with a fractional kernel.
_target_: sigcli.RoughHeston
spot: 100.0
rate: 0.05 # continuously compounded, a year
dividend: 0.0 # a continuous yield
v0: 0.04 # today's variance
kappa: 0.3 # the speed of mean reversion: El Euch and Rosenbaum's λ
theta: 0.04 # the long-run variance
vol_of_vol: 0.3 # their λν
rho: -0.7 # the correlation of price and variance
hurst: 0.1 # in (0, 1/2]
