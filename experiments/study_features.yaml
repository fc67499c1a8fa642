# Study: what each kind of feature brings, where the model or the payoff has memory.
defaults:
  - override /solver: dual
  - override /approximator: mlp

approximator:
  updates: 1500 # the same for all, where the default depends on the features
paths:
  test: 16384
panels: [gap]
labels:
  signature.with_state=false: no state
  signature.with_state=true: state
  signature.fading=false: plain
  signature.fading=true: fading
sweeps:
  - model: fbm
    model.hurst: 0.1
    payoff: identity
    signature.with_state: false
    signature.fading: false
    signature.depth: 0,1,2,3,4
  - model: fbm
    model.hurst: 0.1
    payoff: identity
    signature.with_state: false
    signature.fading: true
    signature.depth: 2
  - model: fbm
    model.hurst: 0.1
    payoff: identity
    signature.with_state: true
    signature.fading: false
    signature.depth: 2
  - model: rough_bergomi
    payoff: put
    payoff.exercise_dates: 12
    signature.channels: "[price,variance]"
    signature.with_state: false
    signature.fading: false
    signature.depth: 0,1,2,3,4
  - model: rough_bergomi
    payoff: put
    payoff.exercise_dates: 12
    signature.channels: "[price,variance]"
    signature.with_state: false
    signature.fading: true
    signature.depth: 2
  - model: rough_bergomi
    payoff: put
    payoff.exercise_dates: 12
    signature.with_state: true
    signature.fading: false
    signature.depth: 2
  - model: gbm
    payoff: moving_average
    signature.with_state: false
    signature.fading: false
    signature.depth: 0,1,2,3,4
  - model: gbm
    payoff: moving_average
    signature.with_state: false
    signature.fading: true
    signature.depth: 2
  - model: gbm
    payoff: moving_average
    signature.with_state: true
    signature.fading: false
    signature.depth: 2
