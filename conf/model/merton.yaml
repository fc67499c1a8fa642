# Merton's jump diffusion.
_target_: sigcli.Merton
spot: 100.0
rate: 0.05
dividend: 0.0
volatility: 0.15
jump_intensity: 0.1
jump_mean: -0.9
jump_volatility: 0.45
