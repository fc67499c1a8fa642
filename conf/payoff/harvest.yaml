# Control: harvest a logistic population with state-dependent noise, for any model with H > 1/7.
_target_: sigcli.Harvest
y0: 0.5
growth: 2.0
noise: 0.3
effort_cost: 0.2
stock_value: 0.5
control_bounds: [0.0, 2.0]
scheme_order: null
state_bounds: null
