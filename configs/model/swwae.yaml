# @package _global_
defaults:
  - override /task: reconstruction
  - override /data: digits

model:
  name: swwae
  maps: [[64], [64], [64]] # the stages, each as the widths of its convolutions
  pool: 2 # or one size for each stage
  pooling: hard # or soft
  beta: 100.0 # sharpness of soft pooling
  dropout: 0.0 # on the classifier's input
  stage_dropout: 0.0 # between the encoder's stages
  batch_norm: false # after each pooling
  grid: 4 # the side of the map that the classifier reads
  decode_labels: false # start the decoder at the class probabilities, not at the top map

task:
  labels: all
  input_weight: 10.0
  intermediate_weight: 0.1

trainer:
  batch_size: 32
  eval_batch_size: 100
  checkpoint_every: 500
