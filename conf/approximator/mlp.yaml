# A multilayer perceptron.
_target_: sigcli.MLP
width: null
layers: null
updates: null
learning_rate: null
