# @package _global_
# ENet on Cityscapes at half its size, in the authors' two stages. Not run in full.
# Differs as paper_enet_camvid does. Their code scores at the reduced size and this at 1024x2048, and
# their 58.3 is on the test set, where this scores val.
defaults:
  - paper_enet_camvid
  - _self_
  - override /data: cityscapes

task:
  size: [512, 1024]
trainer:
  validate_every: 3000
