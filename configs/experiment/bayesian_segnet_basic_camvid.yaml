# @package _global_
# Bayesian SegNet-Basic on CamVid, by the authors' shipped solver (SegNet-Tutorial). Not run in
# full.
# Differs as paper_segnet_basic_camvid does. It draws the paper's 50 samples, where their files draw 8.
defaults:
  - paper_segnet_basic_camvid
  - _self_
  - override /model: bayesian_segnet_basic

model:
  samples: 50
