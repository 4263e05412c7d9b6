# @package _global_
# For unpoolx compare: our CamVid recipe on a SegNet-Basic small enough to train fifteen times. It
# sees images at half size, and its logits are enlarged for scoring.
defaults:
  - own_segnet_basic_camvid
  - _self_

model:
  width: 0.5
task:
  size: [180, 240]
augment:
  scale: [0.8, 1.4]
  crop: [144, 176]
optim:
  lr: 0.003
trainer:
  max_steps: 2000
  validate_every: 250
first_stage: null
