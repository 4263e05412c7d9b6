# @package _global_
# Our first choice for a set of tens or hundreds of images: own_small_set on a small ImageNet encoder.
# It needs timm, and downloads 15 MB. In equal minutes on a CPU this encoder validated above ResNet-18,
# EfficientNet-B0 and MobileNetV3.
defaults:
  - small_set
  - _self_
  - override /optim: adamw # SOAP is slow on layers this wide
  - override /model: encoder_decoder
  - override /decoder: switch_skip

model:
  encoder: convnext_atto.d2_in1k
optim:
  encoder_lr_factor: 0.25
trainer:
  max_steps: 800
  validate_every: 400
