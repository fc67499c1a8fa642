# |S − strike|
_target_: extras.Straddle
strike: 100.0
exercise_dates: 50
