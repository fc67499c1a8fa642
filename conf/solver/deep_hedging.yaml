# A band of no trading about the delta. For hedge and trading, where deep_control stands for it.
_target_: sigcli.DeepHedging
bound: null
penalty_updates: null
