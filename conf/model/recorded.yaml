# Your own paths, from a .npy, CSV or Parquet file. It has no innovations, so not for dual.
_target_: sigcli.Recorded
file: null
rate: 0.05 # discounts the rewards of stopping
delimiter: null # of a CSV file, where it is ambiguous
decimal: null # "." or ",", where it is ambiguous
