# @package _global_
# For unpoolx compare: one short stage of our CamVid recipe for the eight networks of the SegNet
# paper's Table 1, at their full width. As there, all share one rate and balance by median frequency.
defaults:
  - own_segnet_basic_camvid
  - _self_

model:
  bias: false
task:
  class_weights: median_frequency
optim:
  lr: 0.003
trainer:
  max_steps: 1500
  batch_size: 8
  validate_every: 500
first_stage: null
