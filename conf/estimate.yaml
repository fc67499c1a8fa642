# The keys of `sigcli estimate`, which `sigcli list estimate` explains.
defaults:
  - study
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

command: estimate
method: whittle
