# A log-price that reverts to a level, as for gas or power.
_target_: sigcli.MeanReverting
spot: 100.0
rate: 0.05
level: 100.0
speed: 1.0
volatility: 0.2
