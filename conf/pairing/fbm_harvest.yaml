# @package model
# Smooth enough for a second-order scheme.
hurst: 0.4
