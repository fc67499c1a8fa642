# A drift that answers the level of some time ago.
_target_: memory.Delayed
delay: 0.2
speed: 5.0
