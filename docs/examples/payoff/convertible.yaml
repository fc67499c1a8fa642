# A callable and puttable convertible bond.
_target_: convertible.Convertible
exercise_dates: 60
