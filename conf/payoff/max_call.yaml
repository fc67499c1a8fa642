# A call on the dearest asset of a traded model.
_target_: sigcli.MaxCall
strike: 100.0
exercise_dates: 50
first_exercise: 0.0
