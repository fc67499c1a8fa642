# One hidden layer of tanh units.
_target_: extras.Shallow
updates: null
