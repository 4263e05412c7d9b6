defaults:
  - command
  - _self_

checkpoint: null # a file, a run folder, or the name of shipped weights; a list is an ensemble
input: null # an image, a stack, a GeoTIFF or a video; a folder of them, or a glob pattern
out: predictions # a folder
size: auto # [height, width] that the model sees; auto is as in training, null the image's own
tile: 1536 # an image of more pixels than this squared is cut into tiles of this side
margin: auto # pixels of context on each side of a tile, at least; auto is an eighth of it
seams: false # true keeps tile and margin as given, even if the whole image would give other classes
overlay: true
opacity: 0.5 # of the classes in an overlay
probabilities: false # also save each class's, as float TIFFs
samples: auto # Monte Carlo passes of bayesian_segnet; auto is as in evaluation, 0 is none
seed: 0 # of those passes
flips: auto # average over none, horizontal, vertical or both flips; auto is as in validation
device: auto
