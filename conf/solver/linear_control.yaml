# A policy that is linear in the signature. For tracking, execution and harvest.
_target_: sigcli.LinearControl
fit: auto
time_varying: false
closed_loop: null
updates: null
learning_rate: null
bound: null
penalty_updates: null
