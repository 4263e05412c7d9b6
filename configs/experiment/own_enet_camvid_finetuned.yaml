# @package _global_
# Goes on from the authors' Cityscapes model, which `unpoolx import` makes and init= gives. Its last
# layer starts afresh. Unlike own_enet_camvid it has one stage, SOAP and the Lovász loss.
defaults:
  - own_enet_camvid
  - _self_
  - override /optim: soap

model:
  init: torch
task:
  loss: [cross_entropy, lovasz]
optim:
  lr: 0.002
trainer:
  max_steps: 2500
first_stage: null
