# The highest price so far less the price, on a traded model with one asset.
_target_: sigcli.LookbackPut
exercise_dates: 50
first_exercise: 0.0
