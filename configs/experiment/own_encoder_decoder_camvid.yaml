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
  scale: [0.75, 1.6]
  crop: [320, 384]
optim:
  lr: 0.002
  encoder_lr_factor: 0.1
  weight_decay: 0.05
trainer:
  max_steps: 4000
  batch_size: 8
  validate_every: 1000
  checkpoint_every: 1000
first_stage: null
