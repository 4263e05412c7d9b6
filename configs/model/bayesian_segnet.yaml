# @package _global_
model:
  name: bayesian_segnet
  width: 1.0 # multiplies the paper's channel counts
  basic: false # build on SegNet-Basic
  dropout: 0.5
  dropout_at: centre # after the three deepest encoder and decoder stages; or pooling: before each pooling and unpooling
  samples: 8 # Monte Carlo passes an image in evaluation; the paper has 50
  pretrained: null # VGG-16 for the encoder: vgg16, vgg16_bn, a torchvision weights name or a file
  preprocessing: null # default: that of the pretrained weights, or else the paper's
