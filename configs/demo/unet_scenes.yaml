# @package _global_
note: By default, this short run has a quarter of the paper's width. For the full network, add model.width=1.

model:
  width: 0.25

trainer:
  max_steps: 200
  batch_size: 8
  validate_every: 100
  eval_batch_size: 8
  batch_norm_batches: 8
