_target_: own_controls.Liquidation
