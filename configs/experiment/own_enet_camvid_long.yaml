# @package _global_
# own_enet_camvid for a GPU: from scratch, on nine times the samples, with a wider zoom and the Lovász
# loss. Not run in full.
defaults:
  - own_enet_camvid
  - _self_

augment:
  scale: [0.75, 2.0]
  crop: [360, 480]
task:
  loss: [cross_entropy, lovasz]
trainer:
  max_steps: 24000
  batch_size: 16
  validate_every: 2000
  checkpoint_every: 1000
first_stage:
  task:
    loss: cross_entropy
  trainer:
    max_steps: 5000
    validate_every: 2500
