# A store that buys and sells whole units, as of gas.
_target_: sigcli.Storage
capacity: 12
injection: 1
withdrawal: 1
cost: 0.0
exercise_dates: 50
