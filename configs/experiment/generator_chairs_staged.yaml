# @package _global_
# The recipe of the authors' released network: 64 px with transformations, then 128 px without. Not
# run in full.
# Differs as generator_chairs does, and leaves out their 100 steps between the two stages, which
# train only the new layers.
defaults:
  - generator_chairs
  - _self_

model:
  init: orthogonal

task:
  image_weight: 10.0
  mask_weight: 3.0 # their 1, on each of the mask's three copies
  augment: 0.0

optim:
  lr: 5.0e-5

schedule:
  milestones: [0.4, 0.6]
  factor: 0.2

trainer:
  max_steps: 50000
  batch_size: 128

first_stage:
  data:
    size: 64
  task:
    augment: 1.0
  optim:
    lr: 2.0e-4
  schedule:
    milestones: [0.833333] # step 250k
    factor: 0.5
  trainer:
    max_steps: 300000
