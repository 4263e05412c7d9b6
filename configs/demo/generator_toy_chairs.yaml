# @package _global_
note: >-
  By default, this short run has a quarter of the paper's width, and no transformations.
  For the paper's, add model.width=1 task.augment=1.

model:
  width: 0.25

task:
  augment: 0.0

trainer:
  max_steps: 1600
  batch_size: 12
  validate_every: 400
