# Control: follow the process at a cost in speed (the paper's Table 1), for any model.
_target_: sigcli.Tracking
control_penalty: 0.1
y0: 0.0
control_bounds: null
state_bounds: null
