# @package _global_
# The paper's MNIST network with all labels. The layer sizes and the dropout were not checked
# against the paper, and the loss weights and the optimiser are ours. 5000 training images are held
# out. Not run in full.
defaults:
  - override /model: swwae
  - override /data: mnist

model:
  dropout: 0.5

trainer:
  max_steps: 10000
  validate_every: 1000
