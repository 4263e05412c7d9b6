# @package _global_
# Our recipe for the paper's SegNet-Basic. Unlike paper_segnet_basic_camvid it has SOAP, which trains 7x7
# kernels far sooner than AdamW, with a warm-up and cosine decay; softer class weights; and crops with
# zoom, flips and colour changes (the test set has dusk). A first stage on smaller images saves time.
defaults:
  - override /data: camvid
  - override /augment: standard
  - override /optim: soap
  - override /schedule: cosine
  - override /model: segnet_basic

augment:
  scale: [0.75, 1.3]
  crop: [240, 320]
  brightness: 0.6
  gamma: 0.5
task:
  class_weights: sqrt_median_frequency
  loss_mean: weights
optim:
  lr: 0.002
  weight_decay: 0.1
trainer:
  max_steps: 2800
  batch_size: 4
  validate_every: 400
  batch_norm_batches: 30
first_stage:
  task:
    size: [216, 288]
  augment:
    scale: [0.75, 1.4]
    crop: [144, 176]
  optim:
    lr: 0.003
  trainer:
    max_steps: 4000
    validate_every: 1000
