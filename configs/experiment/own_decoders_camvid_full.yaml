# @package _global_
# For unpoolx compare: one stage of our CamVid recipe, at the full 360x480, on a SegNet-Basic small
# enough to train fifteen times.
defaults:
  - own_segnet_basic_camvid
  - _self_

model:
  width: 0.5
augment:
  crop: [192, 256]
trainer:
  max_steps: 2000
  validate_every: 500
first_stage: null
