# Control: follow the process at a cost in speed (the paper's Table 1), for any model.
_target_: sigcli.Tracking
control_penalty: 0.1 # the paper's κ
y0: 0.0 # the tracking error at the start
control_bounds: null # [low,high]
