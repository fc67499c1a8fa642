# Rough Bergomi: a lognormal variance with a fractional kernel.
_target_: sigcli.RoughBergomi
spot: 100.0
rate: 0.05
dividend: 0.0
forward_variance: 0.04
eta: 1.9
rho: -0.9
hurst: 0.07
