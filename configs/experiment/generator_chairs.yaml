# @package _global_
# The authors' later recipe: two streams at 128 px, from scratch. Not run in full.
# Differs: they kept 809 of the models (name those in data.models); a quarter of the azimuths are
# held out here (data.hold_out); the biases' rate is lower; Caffe's momentum carries the old rate
# past each drop.
defaults:
  - override /model: generator
  - override /data: chairs
  - override /optim: sgd
  - override /schedule: step

task:
  image_weight: 0.1
  mask_weight: 0.03 # their 0.01, on each of the mask's three copies
  ramp: 5.0e-6
  keep_inside: true

optim:
  lr: 0.002
  weight_decay: 0.0
  # Ours. An output bias is stable only while its rate x image_weight x pixels is below
  # 2 (1 + momentum) = 3.8. At the full rate that is 3.3 here, and 8.2 in generator_chairs_staged.
  # That holds whatever the initialisation, the batch or the pixels' scale, as the loss is a sum.
  # Over 20 staged steps on generated chairs, slowing the image's output bias alone stops the
  # divergence. We could not check what rate the authors gave it.
  bias_lr_factor: 0.1

schedule:
  milestones: [0.555556, 0.777778, 0.888889] # steps 500k, 700k and 800k
  factor: [0.5, 0.5, 0.4]

trainer:
  max_steps: 900000
  batch_size: 64
  validate_every: 10000
