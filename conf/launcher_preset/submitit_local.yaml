# @package hydra.launcher
timeout_min: 10080
