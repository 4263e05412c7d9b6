# @package _global_
# Bayesian SegNet on CamVid, by the authors' shipped solver (SegNet-Tutorial). Not run in full.
# Differs as paper_segnet_camvid does. It draws the paper's 50 samples, where their files draw 4. Their
# released example model has one more 64-channel convolution than their training file and this.
defaults:
  - paper_segnet_camvid
  - _self_
  - override /model: bayesian_segnet

model:
  samples: 50
trainer:
  max_steps: 60000
  validate_every: 5000
