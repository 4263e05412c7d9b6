name: crackforest
root: null # default: download it to the cache
folds: null # cross-validation over train and val together; the test split stays as it is
fold: 0 # the one that is validated on
