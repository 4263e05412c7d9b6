# @package _global_
# For unpoolx compare: our CamVid recipe on a SegNet-Basic narrow enough to train fifteen times.
defaults:
  - own_segnet_basic_camvid
  - _self_

model:
  width: 0.5
trainer:
  max_steps: 4000
  validate_every: 400
first_stage: null
