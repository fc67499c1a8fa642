# log E[exp(aversion · loss)] / aversion.
_target_: sigcli.Entropic
aversion: 0.1
