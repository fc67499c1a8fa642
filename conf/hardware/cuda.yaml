# One NVIDIA GPU.
device: cuda
threads: null # of the host; left out, all of them
dtype: float32 # or float64; sums are always in float64
memory_gb: null # the budget for paths and features; left out, half of what is free
