# The keys of `sigcli book`, which `sigcli list book` explains.
defaults:
  - study
  - model: gbm
  - approximator: auto
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

command: book
valuation_date: null
accuracy: 0.005
steps: null
sensitivities: []
start: null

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
