# @package _global_
horizon: null # the span of the file's dates, or else 1
