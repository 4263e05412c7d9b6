name: drosophila_vnc
root: null # default: download it to the cache
patches: false # score val and test in 4x4 patches a section, which gives a comparison its intervals
