_target_: own_classes.StepMeanPut
