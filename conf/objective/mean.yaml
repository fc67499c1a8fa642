# The expected loss.
_target_: sigcli.Mean
