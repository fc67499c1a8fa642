_target_: own_controls.Particle
