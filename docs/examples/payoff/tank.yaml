# Control: a tank of gas that fills or empties in a quarter of a year.
_target_: tank.Tank
control_bounds: [-4, 4]
state_bounds: [[0, 1]]
