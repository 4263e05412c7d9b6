# @package _global_
# own_segnet_camvid's first stage at a quarter of its length, for choosing between starts and rates.
defaults:
  - own_segnet_camvid
  - _self_

task:
  size: [216, 288]
augment:
  scale: [0.75, 1.4]
  crop: [160, 192]
optim:
  lr: 0.00025
trainer:
  max_steps: 300
  validate_every: 300
  calibrate_batches: 4
first_stage: null
