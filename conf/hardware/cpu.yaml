# The processor's cores.
device: cpu
threads: null # left out, all of them
dtype: float32 # or float64; sums are always in float64
memory_gb: null # the budget for paths and features; left out, 1.5
