# A multilayer perceptron.
_target_: sigcli.MLP
width: null # units in a hidden layer
layers: null # hidden layers
updates: null # steps of stochastic descent
learning_rate: null
