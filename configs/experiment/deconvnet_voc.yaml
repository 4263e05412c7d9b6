# @package _global_
# DeconvNet on VOC 2012 and SBD, by the authors' solvers (HyeonwooNoh/DeconvNet): centred objects,
# then proposals. Not run in full.
# Differs: the crops are made from the masks, not from instance labels and edge boxes; VOC's
# validation images stay out of training, where the paper trains on them; VGG-16 is torchvision's,
# not Caffe's; Caffe's momentum carries the old rate past each drop.
# Validation is on whole images, and their 69.6 is on the test set, from 50 proposals an image.
defaults:
  - override /data: voc
  - override /augment: flip
  - override /optim: sgd
  - override /schedule: step
  - override /model: deconvnet

data:
  sbd: true
model:
  pretrained: vgg16
task:
  crops: proposals
  crop_size: 250
  class_weights: none
  loss_mean: pixels
augment:
  crop: [224, 224]
optim:
  lr: 0.01
  momentum: 0.9
  weight_decay: 0.0000625 # their solver says 5e-4, but divides it by the 8 accumulated batches
  no_decay: [bias]
  bias_lr_factor: 2.0
schedule:
  milestones: [0.25, 0.5, 0.75] # every 10,000 steps
  factor: 0.1
trainer:
  max_steps: 40000
  batch_size: 8 # what BatchNorm sees
  accumulate: 8
  validate_every: 2000
  checkpoint_every: 1000
  batch_norm: recompute
  batch_norm_batches: 500
first_stage:
  task:
    crops: objects
  schedule:
    milestones: [0.45, 0.9] # every 9,000 steps
  trainer:
    max_steps: 20000
