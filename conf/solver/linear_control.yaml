# A policy that is linear in the signature. For tracking, execution and harvest.
_target_: sigcli.LinearControl
fit: auto # direct, sgd, or auto: direct wherever that is possible
time_varying: false # coefficients for each step, on the terms that are linear in the path
closed_loop: false # whether the policy also sees the controlled state
updates: null # of sgd
learning_rate: null # of sgd
