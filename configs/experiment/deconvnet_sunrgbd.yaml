# @package _global_
# DeconvNet as the SegNet paper's SUN RGB-D benchmark trains it. Not run in full.
# Differs in its weights and solver as paper_deconvnet_camvid does, and in its data as segnet_sunrgbd
# does.
defaults:
  - paper_deconvnet_camvid
  - _self_
  - override /data: sunrgbd

task:
  size: [360, 480]
trainer:
  max_steps: 380000
  batch_size: 4
  validate_every: 10000
