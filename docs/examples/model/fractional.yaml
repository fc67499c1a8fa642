# Fractional Brownian motion, with no state features.
_target_: memory.Fractional
hurst: 0.1
