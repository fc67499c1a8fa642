# The price less the lowest so far, on a traded model with one asset.
_target_: sigcli.LookbackCall
exercise_dates: 50
first_exercise: 0.0
