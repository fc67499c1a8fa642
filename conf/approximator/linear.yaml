# Least squares on the features, and on splines in the state features.
_target_: sigcli.Linear
knots: null # cells of each spline; 0 for none
smoothing: 1.0 # the penalty on the splines' curvature, in paths
