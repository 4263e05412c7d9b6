# @package _global_
# Our recipe for a set of tens or hundreds of images, trained from scratch on a CPU. It is for images
# with no up and down, as from a microscope or from above. For others, add
# augment.rotate=15 augment.vertical_flip=false task.flips=horizontal.
defaults:
  - override /augment: standard
  - override /optim: soap # it learns thin and rare classes several times sooner than AdamW
  - override /schedule: cosine
  - override /model: unet # per_model/ narrows it and SegNet

note: null
task:
  loss: [cross_entropy, dice]
  class_weights: none # Dice and the crops make up for rare classes
  monitor: mean_dice
  flips: both
augment:
  scale: [0.8, 1.25]
  crop: [128, 128]
  foreground: 0.5
  rotate: 180
  vertical_flip: true
  brightness: 0.3
  gamma: 0.3
optim:
  lr: 0.003
  weight_decay: 0.05
trainer:
  max_steps: 1500
  batch_size: 6
  ema: 0.99
  validate_every: 500
  eval_batch_size: 1
  batch_norm_batches: 20
