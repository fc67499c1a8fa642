# Control: sell an inventory with market impact (Table 2), for any model with one underlying.
_target_: sigcli.Execution
impact: 0.001
terminal_penalty: 0.1
inventory: 1.0
control_bounds: null
state_bounds: null
