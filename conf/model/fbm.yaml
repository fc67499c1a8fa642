# Fractional Brownian motion: start + scale · B^H. Not traded, so it takes no options.
_target_: sigcli.FBM
hurst: 0.25
scale: 1.0
start: 0.0
dimension: 1
