# Least squares on the features, and on splines in the state features.
_target_: sigcli.Linear
knots: null
smoothing: 1.0
