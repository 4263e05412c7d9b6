# @package _global_
# For unpoolx compare: own_encoder_decoder_camvid, cut to what a CPU can train fifteen times.
defaults:
  - own_encoder_decoder_camvid
  - _self_

model:
  encoder: resnet18.a1_in1k
augment:
  crop: [160, 192]
optim:
  encoder_lr_factor: 0.5
trainer:
  max_steps: 1000
  validate_every: 1000
