# @package _global_
note: >-
  By default, this short run has a quarter of the paper's width.
  For the paper's, add model.width=1.

model:
  width: 0.25

trainer:
  max_steps: 300
  batch_size: 8
  validate_every: 75
  eval_batch_size: 8
  batch_norm_batches: 8
