# Stopping fractional Brownian motion: Becker, Cheridito and Jentzen (2019), Table 4.
defaults:
  - override /solver: dual
  - override /model: fbm
  - override /payoff: identity

model:
  hurst: 0.1
