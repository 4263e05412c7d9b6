# @package _global_
# Our recipe for the paper's FCN-8s, in one stage from all of VGG-16, with own_segnet_camvid's loss.
# It sees images at 0.8 of their size, so that fc6 meets nearly as much padding there as in a crop.
defaults:
  - own_segnet_basic_camvid
  - _self_
  - override /optim: adamw
  - override /model: fcn

model:
  pretrained: vgg16
task:
  size: [288, 384]
  loss: [cross_entropy, lovasz]
augment:
  scale: [0.8, 1.4]
  crop: [224, 256]
optim:
  lr: 0.0001
trainer:
  max_steps: 400
  validate_every: 400
  checkpoint_every: 200
first_stage: null
