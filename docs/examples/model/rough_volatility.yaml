# Rough Bergomi, from price and variance alone.
_target_: memory.RoughVolatility
variance: 0.09
hurst: 0.07
