defaults:
  - folders
  - _self_
  # Whichever of these three is left out comes from partners.yaml.
  - solver: null
  - model: null
  - payoff: null
  - claim: null # what payoff=hedge hedges: any option of the group payoff
  - objective: auto
  - approximator: auto
  - hardware: cpu
  - optional model_preset: for_${model}
  - optional pairing: ${model}_${payoff}
  - optional pairing@model: ${model}_${claim}
  - optional launcher_preset: null # follows hydra/launcher
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# A key that is null is left to the solver. The job's folder records what it chose. `sigcli list NAME`
# explains the keys of NAME, such as job, paths, signature or heston.
seed: 0
horizon: 1.0
valuation_date: null
steps: null
step_times: null
tolerance: null
accuracy: null
target_gap: null
start: null
sensitivities: []
exposure: false
plots: null

paths:
  train: null
  validation: null
  test: null
  max_test: 1e8

signature:
  depth: null
  fading: null
  kind: null
  channels: null
  refinement: 1
  with_state: null
  backend: native
