# A network (mlp or resnet) on the log-signature. For tracking, execution, harvest, hedge and trading.
_target_: sigcli.DeepControl
closed_loop: null
bound: null
penalty_updates: null
