defaults:
  - command
  - _self_
  - data: null # default: the checkpoint's data set

checkpoint: null # a file, a run folder, or the name of shipped weights; a list is an ensemble
predictions: null # a folder of any tool's masks, to score in place of a checkpoint's
encoding: auto # of those: indices from 0, or the values of the true masks
split: test
out: null # a JSON file for the scores
per_image: null # a CSV file for each image's scores; FILE-worst.png shows the worst images
flips: auto # average over none, horizontal, vertical or both flips; auto is as in validation
boundary_f1: true # for segmentation; the slowest score
distances: false # HD95 and surface Dice
tolerance: 1 # of surface Dice: in pixels, or in the unit of the files' spacing
batch_size: 4
device: auto
workers: auto
data:
  root: null # this and any other data key replace the checkpoint's
task: {} # changes to the task's settings in the checkpoint, as in task.size=[360,480]
