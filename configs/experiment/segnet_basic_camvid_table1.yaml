# @package _global_
# Table 1 of the SegNet paper. Add model=fcn_basic and so on for its other rows, and
# task.class_weights=none for its unweighted columns. Not run in full.
# Differs: the length; the input has the shipped files' response normalisation, where the paper
# speaks of local contrast; the other rows are rebuilt from the paper, as the authors shipped none.
defaults:
  - segnet_basic_camvid
  - _self_

model:
  bias: false
task:
  monitor: global_accuracy
trainer:
  max_steps: 16000 # ChainerCV's; the paper trains until the loss converges
  batch_size: 12
