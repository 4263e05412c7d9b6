name: crackforest
root: null # default: download it to the cache
