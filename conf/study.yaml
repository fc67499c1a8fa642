# What `calibrate` and `estimate` share.
defaults:
  - folders
  - _self_
  - hardware: cpu
  - optional launcher_preset: null # follows hydra/launcher

file: null
columns: null
delimiter: null
decimal: null
seed: 0
plots: null
