# The keys of `sigcli calibrate`, which `sigcli list calibrate` explains.
defaults:
  - study
  - model: heston
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

command: calibrate
quoted: null
exercise: european
fixed: []
valuation_date: null
expiry: null
layout: rows
scale: null
keep: null

# The quotes give these, unless you set them.
model:
  spot: null
  rate: null
  dividend: null
