# Control: steady a shaken oscillator.
_target_: damping.Damping
stiffness: 4.0
force_cost: 0.05
control_bounds: null
