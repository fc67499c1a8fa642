# The moving-average option, by its reward alone.
_target_: memory.AboveAverage
window: 10
exercise_dates: 50
first_exercise: 0.0
