_target_: own_classes.RisingVariance
