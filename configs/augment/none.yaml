scale: null # [low, high] of a random zoom
crop: null # [height, width] of a random crop; a smaller image is padded with void
foreground: 0.0 # the share of crops that must hold a pixel of a class other than the image's commonest
rotate: 0.0 # by up to this many degrees, either way; what comes from outside the image is void
padding: auto # what those void pixels show: mirror or black; auto is explained in docs/training.md
flip: false # left to right
vertical_flip: false
brightness: 0.0 # each of these four is multiplied by up to 1 + this, or divided by as much
contrast: 0.0
saturation: 0.0
gamma: 0.0
