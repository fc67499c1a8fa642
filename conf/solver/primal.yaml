# The Longstaff–Schwartz lower bound. For the options and identity, with any approximator.
_target_: sigcli.Primal
