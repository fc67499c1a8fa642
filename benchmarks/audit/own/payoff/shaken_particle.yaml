_target_: own_controls.ShakenParticle
