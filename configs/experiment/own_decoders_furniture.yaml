# @package _global_
# For unpoolx compare: the released two-stream network, whose 5x5 kernels reach the four places of a
# 2x2 block with unequal numbers of taps. It is small, and learns no transformations.
defaults:
  - override /model: generator
  - override /data: furniture

data:
  size: 64
  models: 12
model:
  width: 0.125
task:
  augment: 0.0
trainer:
  max_steps: 1000
  batch_size: 12
  validate_every: 500
