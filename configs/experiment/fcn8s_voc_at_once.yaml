# @package _global_
# FCN-8s in one stage. Differs as fcn32s_voc does. The authors scale the skips down to suit the large
# maps of Caffe's VGG-16: with a port of that, add 'model.skip_scales=[0.01,0.0001]'. Not run in full.
defaults:
  - fcn32s_voc
  - _self_

model:
  stride: 8
trainer:
  max_steps: 300000
