# The reward is the process itself, for any model with one underlying.
_target_: sigcli.Identity
exercise_dates: 100 # equally spaced up to the horizon, beside today
first_exercise: 0.0 # no exercise before this time
