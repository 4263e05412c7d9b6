# @package _global_
# Our recipe for an ImageNet encoder from timm, under a decoder that has both switches and skips.
defaults:
  - own_segnet_basic_camvid
  - _self_
  - override /optim: adamw
  - override /model: encoder_decoder
  - override /decoder: switch_skip

model:
  encoder: convnext_tiny.fb_in1k
task:
  loss: [cross_entropy, lovasz]
augment:
  crop: [224, 256]
optim:
  lr: 0.002
  encoder_lr_factor: 0.075
  weight_decay: 0.05
trainer:
  max_steps: 2400
  validate_every: 800
first_stage: null
