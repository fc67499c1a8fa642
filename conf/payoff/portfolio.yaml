# Control: Merton's portfolio of one or several assets, for any traded model.
_target_: sigcli.Portfolio
risk_aversion: 3.0
premium: 0.06
control_bounds: [0.0, 1.0]
