# @package _global_
# Our recipe for the paper's SegNet, from VGG-16, on a small share of the pixels that paper_segnet_camvid sees.
# The network starts by handing VGG's features to its classifier, and the Lovász loss makes rare
# classes count early. SOAP would be slow on layers this wide. The rest is own_segnet_basic_camvid's.
defaults:
  - own_segnet_basic_camvid
  - _self_
  - override /optim: adamw
  - override /model: segnet

model:
  pretrained: vgg16
  init: identity
task:
  loss: [cross_entropy, lovasz]
augment:
  scale: [0.7, 1.25]
  crop: [224, 256]
optim:
  lr: 0.0002
trainer:
  max_steps: 1200
  validate_every: 1200
  checkpoint_every: 100
  batch_norm_batches: 20
first_stage:
  augment:
    crop: [160, 192]
  optim:
    lr: 0.00025
  trainer:
    max_steps: 1200
    validate_every: 1200
    calibrate_batches: 4
