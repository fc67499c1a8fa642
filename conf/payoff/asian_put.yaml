# A put on the mean price so far, on a traded model with one asset.
_target_: sigcli.AsianPut
strike: 100.0
exercise_dates: 50
first_exercise: 0.0
