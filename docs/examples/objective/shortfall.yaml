# The mean square of what is lost beyond the premium.
_target_: shortfall.Shortfall
