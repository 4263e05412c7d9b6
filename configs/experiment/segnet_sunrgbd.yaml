# @package _global_
# The SegNet paper's SUN RGB-D benchmark. Not run in full.
# Differs as paper_segnet_camvid does. A tenth of the training images are held out (data.val_every),
# scores are at each label's own size, and the authors have a 38th output, for unlabelled pixels.
defaults:
  - paper_segnet_camvid
  - _self_
  - override /data: sunrgbd

model:
  dropout: 0.5
task:
  size: [360, 480]
  class_weights: none
trainer:
  max_steps: 240000
  validate_every: 10000
