# One long series from a CSV, Parquet or .npy file, cut into windows. Not for dual.
_target_: sigcli.History
file: null
rate: 0.0
columns: null
assets: null
rebase: ratio
trailing: null
keep_spikes: null
delimiter: null
decimal: null
