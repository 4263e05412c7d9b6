# @package _global_
model:
  name: deconvnet
  width: 1.0 # multiplies the paper's channel counts
  fc_channels: 4096 # of fc6 and fc7, before width
  pretrained: null # VGG-16 for the encoder: vgg16, vgg16_bn, a torchvision weights name or a file
  preprocessing: null # default: that of the pretrained weights, or else the paper's
  init: paper # or identity: the decoder starts by handing on a pretrained encoder's features
