# @package _global_
# SegNet on VOC 2012, the baseline of the Bayesian SegNet paper. The authors' model takes 224x224.
# They shipped no solver for it, so this is their CamVid one, run for longer. Not run in full.
# Differs as paper_segnet_camvid does. The class weights are our choice, and their 59.1 is on VOC's test
# set, where this scores val.
defaults:
  - paper_segnet_camvid
  - _self_
  - override /data: voc

data:
  sbd: true
model:
  dropout: 0.5
  dropout_at: pooling # the ten layers of the authors' segnet_pascal.prototxt
task:
  size: [224, 224]
  class_weights: median_frequency
trainer:
  max_steps: 240000
  validate_every: 10000
