# @package _global_
# SegNet-Basic on CamVid, by the authors' shipped solver (SegNet-Tutorial).
# Differs: the solver never validates, so its result is last.pt, not best.pt.
defaults:
  - override /data: camvid
  - override /augment: none
  - override /optim: sgd
  - override /schedule: constant
  - override /model: segnet_basic

task:
  # The authors' own. Median frequency balancing of the training labels gives others (sign: 3.8).
  class_weights:
    [0.2595, 0.1826, 4.5640, 0.1417, 0.9051, 0.3826, 9.6446, 1.8418, 0.6823, 6.2478, 7.3614]
  loss_mean: pixels # dividing by the weights, as PyTorch does, would about double the gradient
optim:
  lr: 0.1
  momentum: 0.9
  weight_decay: 0.0005
  no_decay: [bias]
  bias_lr_factor: 2.0
trainer:
  max_steps: 10000
  batch_size: 4
  validate_every: 1000
  checkpoint_every: 1000
  batch_norm: recompute
  batch_norm_batches: null # one pass over the training set
