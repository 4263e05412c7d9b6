# @package _global_
defaults:
  - override /decoder: transpose

model:
  name: unet
  width: 1.0 # multiplies the paper's channel counts
  dropout: 0.0 # after the two deepest encoder stages
  encoder: null # unet or vgg16; default: the paper's, or vgg16 with pretrained
  pretrained: null # VGG-16 for the encoder: vgg16, vgg16_bn, a torchvision weights name or a file
  preprocessing: null # default: that of the pretrained weights, or else imagenet
