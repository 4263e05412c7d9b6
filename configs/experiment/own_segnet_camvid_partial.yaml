# @package _global_
# A short run of our CamVid recipe from random weights, to show that the full network learns.
defaults:
  - own_segnet_basic_camvid
  - _self_
  - override /model: segnet
  - override /optim: adamw

augment:
  crop: [224, 224]
optim:
  lr: 0.001
trainer:
  max_steps: 600
  batch_size: 4
  validate_every: 150
  checkpoint_every: 150
  batch_norm_batches: 10
first_stage: null
