_target_: own_classes.Straddle
