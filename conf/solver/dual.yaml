# Lower and upper bounds from a martingale. For the options and identity, with any approximator.
_target_: sigcli.Dual
martingale: full
