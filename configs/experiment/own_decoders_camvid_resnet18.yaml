# @package _global_
# For unpoolx compare: own_encoder_decoder_camvid, cut to what can be trained thirty times.
defaults:
  - own_encoder_decoder_camvid
  - _self_

model:
  encoder: resnet18.a1_in1k
optim:
  encoder_lr_factor: 0.5
trainer:
  max_steps: 1500
  batch_size: 8
  validate_every: 500
