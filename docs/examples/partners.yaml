- when: { payoff: [forecast] }
  pick: { solver: regression, model: fbm }
- when: { solver: [regression] }
  pick: { payoff: forecast, model: fbm }
