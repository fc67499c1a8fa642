# The variance of the loss.
_target_: sigcli.Variance
