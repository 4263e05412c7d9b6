# @package _global_
# The SegNet paper's road benchmark. It pooled 3433 training images from four sets, and CamVid has
# 367, so its mIoU of 60.1 is out of this recipe's reach. Not run in full.
# Differs also as paper_segnet_camvid does. No solver was shipped: the decay is that of the CamVid one.
defaults:
  - paper_segnet_camvid
  - _self_

model:
  dropout: 0.5
task:
  class_weights: none
trainer:
  max_steps: 140000
  batch_size: 5
