# @package _global_
# As own_segnet_camvid, with the narrow fc6 and fc7 of paper_deconvnet_camvid. It trains and scores at one
# size, since the number of fc6's windows that cover a position depends on it.
defaults:
  - own_segnet_camvid
  - _self_
  - override /model: deconvnet

model:
  fc_channels: 1024
task:
  size: [288, 384]
augment:
  scale: [0.9, 1.4]
  crop: [288, 384]
trainer:
  max_steps: 1200
  batch_size: 2
  validate_every: 400
  calibrate_batches: 8
first_stage: null
