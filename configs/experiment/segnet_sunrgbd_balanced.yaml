# @package _global_
# segnet_sunrgbd, with its differences, and the authors' class weights (train_segnet_sun.prototxt in
# SegNet-Tutorial) less the first, which is that of the unlabelled pixels. Not run in full.
defaults:
  - segnet_sunrgbd
  - _self_

task:
  class_weights:
    [0.382592, 0.447844, 0.634237, 0.375678, 0.582794, 0.476692, 0.776787, 0.980661, 1.020118,
     0.623396, 2.596563, 0.974491, 0.920240, 0.663878, 1.173357, 0.861062, 0.919955, 2.147320,
     1.190958, 1.164314, 1.854754, 1.446550, 2.853078, 0.768276, 1.651721, 4.456313, 2.205633,
     1.116695, 2.781543, 0.705917, 4.005834, 2.208329, 0.967071, 1.475710, 5.347752, 0.745528,
     4.017548]
trainer:
  max_steps: 180000
