# @package _global_
# Bayesian SegNet on VOC 2012, trained like segnet_voc and with its differences. Not run in full.
defaults:
  - segnet_voc
  - _self_
  - override /model: bayesian_segnet

model:
  samples: 50
trainer:
  validate_every: 30000
