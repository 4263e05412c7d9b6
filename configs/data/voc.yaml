name: voc
root: null # default: download it to the cache
sbd: false # also train on SBD's labels, less VOC's validation images; fcn: that paper's split
sbd_root: null # default: look under root, then download it
