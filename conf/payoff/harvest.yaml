# Control: harvest a logistic population with state-dependent noise, for any model with H > 1/7.
_target_: sigcli.Harvest
y0: 0.5 # the population, in units of the carrying capacity
growth: 2.0
noise: 0.3 # the population's relative response to the driver
effort_cost: 0.2
stock_value: 0.5 # what a unit left at the horizon is worth
control_bounds: [0.0, 2.0] # for the effort
scheme_order: null # of the Taylor scheme, at most 6; left out, ⌊1/H⌋ and at least 2
