# @package _global_
note: >-
  By default, this short run has a quarter of the paper's width, and BatchNorm in place of pretrained
  weights. For the paper's network, add model.width=1 model.batch_norm=false model.pretrained=vgg16.

model:
  width: 0.25
  batch_norm: true

trainer:
  max_steps: 400
  batch_size: 8
  validate_every: 100
  eval_batch_size: 8
  batch_norm_batches: 8
