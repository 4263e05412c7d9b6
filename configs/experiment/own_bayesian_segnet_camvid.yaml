# @package _global_
# Goes on from a run of own_segnet_camvid, which is given as init=, now with the paper's dropout.
defaults:
  - own_segnet_basic_camvid
  - _self_
  - override /optim: adamw
  - override /model: bayesian_segnet

task:
  loss: [cross_entropy, lovasz]
augment:
  scale: [0.7, 1.25]
  crop: [224, 256]
optim:
  lr: 0.0001
trainer:
  max_steps: 400
  validate_every: 400
  checkpoint_every: 200
  batch_norm_batches: 20
first_stage: null
