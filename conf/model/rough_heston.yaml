# Heston with a fractional kernel.
_target_: sigcli.RoughHeston
spot: 100.0
rate: 0.05
dividend: 0.0
v0: 0.04
kappa: 0.3
theta: 0.04
vol_of_vol: 0.3
rho: -0.7
hurst: 0.1
