# @package _global_
# FCN-8s, from FCN-16s, from FCN-32s. Differs as fcn32s_voc does. Not run in full.
defaults:
  - fcn32s_voc
  - _self_

model:
  stride: 8
optim:
  lr: 1.0e-14
first_stage:
  model:
    stride: 16
  optim:
    lr: 1.0e-12
  first_stage:
    model:
      stride: 32
    optim:
      lr: 1.0e-10
