# The processor's cores.
device: cpu
threads: null
dtype: float32
memory_gb: null
