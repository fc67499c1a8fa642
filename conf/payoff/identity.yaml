# The reward is the process itself, for any model with one underlying.
_target_: sigcli.Identity
exercise_dates: 100
first_exercise: 0.0
