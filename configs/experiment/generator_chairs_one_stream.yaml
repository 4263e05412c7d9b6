# @package _global_
# The journal version's deep one-stream network (1s-S-deep), with Adam as a reimplementation reports
# it. The schedule and the mask weight were not checked against the paper. Not run in full.
# Differs in its models and azimuths as generator_chairs does.
defaults:
  - override /model: generator
  - override /data: chairs
  - override /optim: adam
  - override /schedule: step

model:
  streams: 1
  deep: true
  softmax_mask: true

task:
  image_weight: 1.0
  mask_weight: 0.0061 # 100 for the mean over 128 x 128 pixels

optim:
  lr: 0.0005
  eps: 1.0e-6

schedule:
  milestones: [0.5, 0.7, 0.9]
  factor: 0.5

trainer:
  max_steps: 500000
  batch_size: 128
  validate_every: 10000
