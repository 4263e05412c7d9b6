# @package _global_
# Bayesian SegNet on SUN RGB-D. The authors shipped no solver for it, so this is
# segnet_sunrgbd_balanced, with its differences. Not run in full.
defaults:
  - segnet_sunrgbd_balanced
  - _self_
  - override /model: bayesian_segnet

model:
  samples: 50
trainer:
  validate_every: 30000
