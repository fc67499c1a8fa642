# A plant that switches between three modes.
_target_: plant.Plant
exercise_dates: 24
