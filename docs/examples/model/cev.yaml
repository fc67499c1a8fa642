# Constant elasticity of variance.
_target_: cev.CEV
spot: 100.0
rate: 0.05
volatility: 0.2
elasticity: 0.5
