# Ridge regression on random Fourier features of a Gaussian kernel.
_target_: sigcli.RFF
features: 128
bandwidth: 0.7 # in standard deviations, times the root of the number of inputs
ridge: 0.001
