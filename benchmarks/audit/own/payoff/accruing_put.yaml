_target_: own_classes.AccruingPut
