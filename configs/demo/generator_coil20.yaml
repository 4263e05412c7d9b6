# @package _global_
note: >-
  By default, this short run has one stream at a third of the paper's width, 64 px images and no
  transformations.

model:
  width: 0.33
  streams: 1

data:
  size: 64

task:
  augment: 0.0

trainer:
  max_steps: 4000
  batch_size: 12
  validate_every: 500
