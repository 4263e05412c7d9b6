# @package _global_
# As own_segnet_camvid_partial, with the narrow fc6 and fc7 of deconvnet_camvid. It trains on whole
# images, since fc6 learns where things are in its window.
defaults:
  - own_segnet_camvid_partial
  - _self_
  - override /model: deconvnet

model:
  fc_channels: 1024
task:
  size: [128, 160]
augment:
  scale: [1.0, 1.2]
  crop: [128, 160]
trainer:
  max_steps: 525
  validate_every: 105
  checkpoint_every: 105
