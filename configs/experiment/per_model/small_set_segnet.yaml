# @package _global_
model:
  width: 0.25
