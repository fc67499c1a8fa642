# A network (mlp or resnet) on the log-signature. For tracking, execution and harvest.
_target_: sigcli.DeepControl
closed_loop: false # whether the policy also sees the controlled state
