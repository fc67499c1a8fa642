# Residual blocks with squeeze-and-excitation gates.
_target_: sigcli.Resnet
width: null # units in a hidden layer
layers: null # hidden layers
updates: null # steps of stochastic descent
learning_rate: null
