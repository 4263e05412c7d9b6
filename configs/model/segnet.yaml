# @package _global_
model:
  name: segnet
  width: 1.0 # multiplies the paper's channel counts
  dropout: 0.0
  dropout_at: centre # after the three deepest encoder and decoder stages; or pooling: before each pooling and unpooling
  pretrained: null # VGG-16 for the encoder: vgg16, vgg16_bn, a torchvision weights name or a file
  preprocessing: null # default: that of the pretrained weights, or else the paper's
  init: paper # or identity: the decoder starts by handing on a pretrained encoder's features
