# @package _global_
# Under twenty minutes on two cores, from VGG-16, to show that the full network learns. It sees images at
# half size, and its logits are enlarged for scoring. SOAP would be slow on layers this wide.
defaults:
  - own_segnet_basic_camvid
  - _self_
  - override /optim: adamw
  - override /model: segnet

model:
  pretrained: vgg16
task:
  size: [180, 240]
augment:
  scale: [0.85, 1.3]
  crop: [128, 128]
optim:
  lr: 0.0003
trainer:
  max_steps: 750
  validate_every: 150
  checkpoint_every: 150
  batch_norm_batches: 8
first_stage: null
