defaults:
  - _self_
  # Whichever of these three is left out comes from partners.yaml.
  - solver: null
  - model: null
  - payoff: null
  - approximator: auto
  - hardware: cpu
  - optional pairing: ${model}_${payoff}
  - optional launcher_preset: null # follows hydra/launcher
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# A key that is null is left to the solver. The job's folder records what it chose.
seed: 0 # training, validation and test paths are independent streams of it
horizon: 1.0 # T, in years
steps: null # a multiple of the exercise dates
tolerance: null # add test paths until the main standard errors are below this
plots: null # on for a single run, off for the jobs of a sweep

paths:
  train: null
  validation: null
  test: null
  max_test: 1e8 # where `tolerance` gives up

signature:
  depth: null # the truncation level N
  kind: null # signature or logsignature
  channels: null # which of the model's channels enter, beside time
  refinement: 1 # sub-steps of the path within one control step
  with_state: null # whether the model's state features join the signature's
  backend: native # or signatory

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${short_id:}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${short_id:}
  job:
    name: sigcli
