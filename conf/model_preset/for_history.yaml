# @package _global_
horizon: null # the span of a window's dates, or else 1
