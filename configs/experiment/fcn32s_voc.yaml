# @package _global_
# FCN-32s by the authors' released code (shelhamer/fcn.berkeleyvision.org), which keeps the
# upsampling fixed. It has their split. Not run in full.
# Differs: VGG-16 is torchvision's, with which users report 59 to 62 mIoU at these rates, for the
# authors' 63.6 to 65.5 (a port of Caffe's goes in model.pretrained=FILE: see docs/models.md);
# models/fcn.py pads fc6, not the image; seg11valid is read from VOC 2012, not 2011.
defaults:
  - override /data: voc
  - override /augment: none
  - override /decoder: bilinear
  - override /optim: sgd
  - override /schedule: constant
  - override /model: fcn

data:
  sbd: fcn
model:
  stride: 32
  pretrained: vgg16
task:
  class_weights: none
  loss_mean: images # summed over the pixels, hence the tiny rates
optim:
  lr: 1.0e-10
  momentum: 0.99
  weight_decay: 0.0005
  no_decay: [bias]
  bias_lr_factor: 2.0
trainer:
  max_steps: 100000
  batch_size: 1
  validate_every: 4000
  checkpoint_every: 1000
