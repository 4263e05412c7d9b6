# @package _global_
# ENet on CamVid, by the authors' code (e-lab/ENet-training): the encoder on labels at an eighth of
# the size, then the whole network. first_stage=null trains in one stage. The decoder has PReLU, as
# in the paper and the released model; their later code has ReLU.
# Differs: that code trains a void class in its second stage, chooses its checkpoints on the test
# loss, and skips each list's first image and an epoch's last partial batch. Its dropout scales in
# testing. At each milestone it multiplies the rate by 1e-7, where its help text and this have 0.1.
# Here the second stage starts from the first one's last step, and validation mIoU, every 500
# steps, chooses the checkpoint.
defaults:
  - override /data: camvid
  - override /augment: none
  - override /optim: adam
  - override /schedule: step
  - override /model: enet

model:
  init: torch7
  decoder_activation: prelu
task:
  class_weights: enet
  enet_constant: 1.02
  loss_mean: weights
optim:
  lr: 0.0005
  weight_decay: 0.0002
  no_decay: []
schedule:
  milestones: [0.333333, 0.666667] # every 100 epochs
  factor: 0.1
trainer:
  max_epochs: 300
  batch_size: 10
  batch_norm: running
first_stage:
  model:
    encoder_only: true
  task:
    label_stride: 8
    enet_constant: 1.2
