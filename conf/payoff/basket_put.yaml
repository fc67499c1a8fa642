# A put on a weighted sum of the assets of a traded model.
_target_: sigcli.BasketPut
strike: 100.0
weights: null
exercise_dates: 50
first_exercise: 0.0
