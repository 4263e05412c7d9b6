name: drosophila_vnc
root: null # default: download it to the cache
