# @package _global_
# The control for swwae_mnist_semi: the same encoder, first weights and labels, with no decoder.
# Its dropout, weight decay and length are its own best on validation at 100 labels.
defaults:
  - swwae_mnist_semi
  - _self_

model:
  stage_dropout: 0.2
  dropout: 0.5

task:
  input_weight: 0.0
  intermediate_weight: 0.0
  warmup_steps: 0

optim:
  weight_decay: 1.2

trainer:
  max_steps: 1500
