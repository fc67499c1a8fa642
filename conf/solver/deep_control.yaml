# A network (mlp or resnet) on the log-signature. For tracking, execution and harvest.
_target_: sigcli.DeepControl
closed_loop: false
