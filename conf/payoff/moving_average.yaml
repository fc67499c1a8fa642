# (S − its moving average)⁺, on a traded model with one asset.
_target_: sigcli.MovingAverage
window: 10
exercise_dates: 50
first_exercise: 0.0
