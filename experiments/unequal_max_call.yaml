# A call on the dearest of ten or more unequal assets, as in Becker, Cheridito and Jentzen (2019).
# Their five assets have model.volatility=[0.08,0.16,0.24,0.32,0.4].
defaults:
  - max_call
  - _self_

model:
  assets: 10
  volatility: ${ramp:0.1,0.6,${.assets}}
