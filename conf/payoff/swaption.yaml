# A Bermudan option to enter an interest rate swap.
_target_: sigcli.Swaption
side: payer
fixed_rate: 0.03
period: 1.0
maturity: 10.0
exercise_dates: null
first_exercise: 0.0
