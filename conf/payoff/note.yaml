# A note on the worst of the assets, with coupons, calls and barriers.
_target_: sigcli.Note
exercise_dates: 12
coupon: 0.0
coupon_barrier: null
autocall_barrier: null
issuer_call: false
knock_in: null
final_barrier: null
