# @package _global_
# For unpoolx compare: small_set, cut to what can be trained two dozen times. One pass scores an image,
# since averaging over flips would smooth away what the decoders differ in.
defaults:
  - small_set
  - _self_
  - override /model: segnet_basic

model:
  width: 0.5
task:
  flips: none
trainer:
  max_steps: 600
  validate_every: 200
  checkpoint_every: 200
