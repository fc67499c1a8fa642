# @package model
# The paper's price process.
start: 1.0
scale: 0.02
