# @package _global_
note: On generated scenes, the encoder starts from random weights unless you add model.pretrained=true.

model:
  pretrained: false

trainer:
  max_steps: 200
  batch_size: 8
  validate_every: 100
  eval_batch_size: 8
  batch_norm_batches: 8
