# Buy a volume at the strike on each date, within limits on the total.
_target_: sigcli.TakeOrPay
strike: 100.0
volume: [0, 1]
total: [20, 40]
exercise_dates: 50
