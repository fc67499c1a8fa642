# A short rate that is fitted to today's curve, for swaptions.
_target_: sigcli.HullWhite
rate: 0.03
speed: 0.05
volatility: 0.01
