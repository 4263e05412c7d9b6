# @package _global_
# Our recipe for the journal version's deep one-stream network, at half its width. Most samples have
# one part of a transformation or none, as a short run cannot learn all their mixtures.
defaults:
  - override /model: generator
  - override /data: furniture
  - override /optim: soap
  - override /schedule: cosine

model:
  width: 0.5
  streams: 1
  deep: true
  softmax_mask: true
task:
  mask_weight: 2.0
  probability: 0.1
optim:
  lr: 0.003
  betas: [0.95, 0.99]
trainer:
  max_steps: 5000
  batch_size: 32
  validate_every: 500
  checkpoint_every: 250
