# Fractional Brownian motion: start + scale · B^H. Not traded, so it takes no options.
_target_: sigcli.FBM
hurst: 0.25 # in (0, 1]; fractions such as 1/16 work
scale: 1.0
start: 0.0
dimension: 1 # independent channels
