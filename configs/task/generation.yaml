name: generation
image_weight: 10.0
mask_weight: 1.0
ranges: # the authors'; a transformation is drawn uniformly from minus to plus these
  rotation: 0.2 # radians
  shift_x: 0.1 # image sizes
  shift_y: 0.1
  zoom: 0.3 # this and the next three are logarithms of factors
  squeeze: 0.1
  brightness: 0.7
  saturation: 0.7
  hue: 1.5 # radians
augment: 1.0 # multiplies the ranges; 0 turns transformations off
probability: 1.0 # of each part; the others are zero
ramp: null # if set, the ranges grow as tanh(ramp x step)
keep_inside: false # redraw geometry that reads past the image's edge, instead of reading black
