# What fills the groups that a command leaves out. For each group, the first rule that applies wins.
- when: { claim: "*" }
  pick: { payoff: hedge }
- when: { solver: [deep_hedging] }
  pick: { payoff: hedge }
- when: { payoff: [hedge] }
  pick: { claim: call }
- when: { payoff: [hedge, trading] }
  pick: { solver: deep_control, model: gbm }
- when: { payoff: [hedge, trading], model: [recorded, history] }
  pick: { approximator: auto }
- when: { payoff: [tracking, execution] }
  pick: { solver: linear_control, model: fbm }
- when: { payoff: [portfolio] }
  pick: { solver: deep_control, model: gbm }
- when: { payoff: [harvest] }
  pick: { solver: deep_control, model: fbm }
- when: { solver: [linear_control, deep_control, expected_signature] }
  pick: { model: fbm, payoff: tracking }
- when: { solver: [deep_control, deep_hedging] }
  pick: { approximator: mlp }
- when: { payoff: [storage, take_or_pay] }
  pick: { model: mean_reverting }
- when: { payoff: [swaption] }
  pick: { model: hull_white }
- when: { model: [hull_white] }
  pick: { payoff: swaption }
- when: { payoff: [identity] }
  pick: { model: fbm }
- when: { model: [fbm] }
  pick: { payoff: identity }
- when: { model: [recorded, history] }
  pick: { solver: primal }
- when: {}
  pick: { solver: dual, model: gbm, payoff: put }
