_target_: own_classes.EndingPut
