# A call on the dearest asset of a traded model.
_target_: sigcli.MaxCall
strike: 100.0
exercise_dates: 50 # equally spaced up to the horizon, beside today
first_exercise: 0.0 # no exercise before this time
