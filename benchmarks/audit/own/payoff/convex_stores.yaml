_target_: own_controls.ConvexStores
