# @package _global_
model:
  name: encoder_decoder
  encoder: null # a name of timm's, such as convnext_atto or resnet34.a1_in1k; default: resnet18
  pretrained: true # timm's weights for it; or false, or a file of them
  width: 1.0 # multiplies the decoder's channel counts
  preprocessing: null # default: the encoder's own
