# One NVIDIA GPU.
device: cuda
threads: null
dtype: float32
memory_gb: null
