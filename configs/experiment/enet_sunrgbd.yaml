# @package _global_
# ENet on SUN RGB-D, without depth, in the authors' two stages. Not run in full.
# Differs as paper_enet_camvid does. Their loader keeps the proportions, crops the centre and scores that;
# this stretches the whole image, scores at full size, and holds out a tenth of the training images.
defaults:
  - paper_enet_camvid
  - _self_
  - override /data: sunrgbd

task:
  size: [200, 256]
trainer:
  validate_every: 5000
