# @package hydra.launcher
# submitit's own defaults are one core and 60 minutes.
cpus_per_task: 2
mem_gb: 4
timeout_min: 720
