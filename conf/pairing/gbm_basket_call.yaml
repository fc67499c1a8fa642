# @package model
assets: ${length_or:2,${.spot},${.volatility},${.dividend}}
