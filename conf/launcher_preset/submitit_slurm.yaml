# @package hydra.launcher
# submitit's own default is 60 minutes. Cores, memory and a GPU follow `hardware`.
timeout_min: 720
