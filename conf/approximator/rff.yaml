# Ridge regression on random Fourier features of a Gaussian kernel.
_target_: sigcli.RFF
features: 128
bandwidth: 0.7
ridge: 0.001
