# @package _global_
# DeconvNet as the SegNet paper's road benchmark trains it: on whole images, with fc6 and fc7
# narrowed, which then start at random. Not run in full.
# Differs: that paper had 3433 training images and Caffe's VGG-16. It
# shipped no files for this, so the decay is SegNet's, and its dropout in deep layers is left out.
defaults:
  - paper_segnet_camvid
  - _self_
  - override /model: deconvnet

model:
  fc_channels: 1024
task:
  class_weights: none
trainer:
  max_steps: 260000
  batch_size: 5
  validate_every: 5000
