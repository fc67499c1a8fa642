_target_: own_controls.Stores
