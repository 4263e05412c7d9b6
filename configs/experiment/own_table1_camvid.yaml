# @package _global_
# For unpoolx compare: one short stage of our CamVid recipe for the eight networks of the SegNet
# paper's Table 1, at their full width. As there, all share one rate and balance by median frequency.
# The rate, batch and zoom are the best of four trials of FCN-Basic on validation.
defaults:
  - own_segnet_basic_camvid
  - _self_

model:
  bias: false
augment:
  crop: [144, 144]
task:
  class_weights: median_frequency
optim:
  lr: 0.003
trainer:
  max_steps: 1000
  batch_size: 6
  validate_every: 1000
first_stage: null
