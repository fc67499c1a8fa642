# Hedging: choose positions in the assets, with proportional costs and no claim.
_target_: sigcli.Trading
trading_cost: 0.0
control_bounds: [-1.0, 1.0]
