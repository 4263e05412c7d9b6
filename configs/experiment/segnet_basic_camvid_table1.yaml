# @package _global_
# Table 1 of the SegNet paper. Add model=fcn_basic and so on for its other rows, and
# task.class_weights=none for its unweighted columns.
# Differs: the paper gives no test of convergence and no weight decay, so the first is ours and the
# second the shipped solver's; the input has the shipped files' response normalisation, where the
# paper speaks of local contrast; the other rows are rebuilt from the paper, as the authors shipped none.
defaults:
  - paper_segnet_basic_camvid
  - _self_

model:
  bias: false
task:
  class_weights: median_frequency
  monitor: global_accuracy
trainer:
  batch_size: 12
  # Converged: the training loss, as a mean over 1,000 steps, has not fallen by 2% in 2,000.
  patience: 2
  min_loss_drop: 0.02
  min_steps: 10000
  max_steps: 20000
