# @package _global_
# FCN-8s in one stage, with the skips scaled down to suit the maps of Caffe's VGG-16. Differs as
# fcn32s_voc does. Not run in full.
defaults:
  - fcn32s_voc
  - _self_

model:
  stride: 8
  skip_scales: [0.01, 0.0001]
trainer:
  max_steps: 300000
