# The mean of the losses beyond their quantile at this level.
_target_: sigcli.CVaR
level: 0.95
