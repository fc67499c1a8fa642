# The fractional Ornstein–Uhlenbeck process.
_target_: memory.FractionalOU
hurst: 0.3
speed: 3.0
