# (strike − S)⁺, on a traded model with one asset.
_target_: sigcli.Put
strike: 100.0
exercise_dates: 50 # equally spaced up to the horizon, beside today
first_exercise: 0.0 # no exercise before this time
