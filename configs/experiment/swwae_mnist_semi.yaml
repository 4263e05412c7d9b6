# @package _global_
# Semi-supervised: 100 labels, and the other images unlabelled. With task.labels=600, 1000 or 3000,
# the zoo takes 1,500 steps.
# It has the paper's three losses and no augmentation. The network's sizes, the weights and the
# optimiser are ours, chosen on validation at 100 labels.
defaults:
  - override /model: swwae
  - override /data: mnist

model:
  maps: [[16], [32], [64], [64]]
  batch_norm: true
  grid: 2
  decode_labels: true
  stage_dropout: 0.15
  dropout: 0.2

task:
  labels: 100
  input_weight: 0.5
  intermediate_weight: 0.06
  top_factor: 300.0
  warmup_steps: ${trainer.max_steps}

optim:
  lr: 0.012
  weight_decay: 0.4

trainer:
  max_steps: 3000
  batch_size: 24 # labelled images, and as many unlabelled
  validate_every: 3000 # choosing a step by 5,000 more labels would flatter a run with 100
  checkpoint_every: 3000
