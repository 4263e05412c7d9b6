# @package _global_
# Our recipe for the paper's ENet. Unlike paper_enet_camvid it has AdamW with a warm-up and cosine decay,
# other class weights, and crops with zoom, flips and colour changes (the test set has dusk). It keeps
# the two stages, as the encoder learns much sooner alone than through the thin decoder; the second
# sees larger crops, nearer to the size of scoring.
defaults:
  - override /data: camvid
  - override /augment: standard
  - override /optim: adamw
  - override /schedule: cosine
  - override /model: enet

model:
  init: smooth
augment:
  scale: [0.85, 1.4]
  crop: [320, 320]
  brightness: 0.6
  gamma: 0.5
task:
  class_weights: sqrt_median_frequency
  loss_mean: weights
optim:
  lr: 0.002
  weight_decay: 0.05
trainer:
  max_steps: 5500
  batch_size: 4
  validate_every: 500
  batch_norm_batches: 40
first_stage:
  model:
    encoder_only: true
  task:
    label_stride: 8
  augment:
    scale: [0.7, 1.5]
    crop: [240, 320]
  optim:
    lr: 0.003
  trainer:
    max_steps: 7500
    validate_every: 1500
