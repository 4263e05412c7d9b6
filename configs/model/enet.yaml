# @package _global_
model:
  name: enet
  width: 1.0 # multiplies the paper's channel counts
  dropout: 0.1 # of channels in stages 2 and 3; stage 1 has a tenth of it
  encoder_only: false # the network of the authors' first stage
  init: torch # PyTorch's; torch7, the authors'; or smooth: faint encoder branches and an interpolating decoder
  decoder_activation: null # relu or prelu; by default that of the checkpoint in init=, or else relu
