defaults:
  - command
  - _self_

source: null # model-best.net, the Cityscapes model that ENet's authors released for Torch7
out: enet_cityscapes.pt
