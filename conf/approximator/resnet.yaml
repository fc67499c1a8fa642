# Residual blocks with squeeze-and-excitation gates.
_target_: sigcli.Resnet
width: null
layers: null
updates: null
learning_rate: null
