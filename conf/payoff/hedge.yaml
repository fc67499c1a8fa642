# Hedging: hedge a claim (claim=call, or any other option) with proportional costs.
_target_: sigcli.Hedge
trading_cost: 0.0
control_bounds: null
