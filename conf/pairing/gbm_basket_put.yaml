# @package model
assets: 2
