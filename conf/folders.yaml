# What every command that makes a folder shares.

# For the table and the figure of a sweep.
labels: {} # your words for keys, values and estimates, such as ++labels.model.hurst=roughness
panels: null # what the figure shows, such as [gap,seconds]

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${short_id:}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${short_id:}
  job:
    name: sigcli
