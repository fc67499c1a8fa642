# Your own paths, from a .npy, CSV or Parquet file. It has no innovations, so not for dual.
_target_: sigcli.Recorded
file: null
rate: 0.05
columns: null
assets: null
rebase: none
delimiter: null
decimal: null
