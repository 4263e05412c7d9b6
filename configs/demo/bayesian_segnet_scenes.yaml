# @package _global_
note: >-
  By default, this short run scores 4 Monte Carlo samples an image.
  For the paper's, add model.samples=50.

model:
  samples: 4

trainer:
  max_steps: 100
  batch_size: 8
  validate_every: 50
  eval_batch_size: 8
  batch_norm_batches: 8
