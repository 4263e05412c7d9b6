name: furniture # meshes, rendered once and cached
root: null # a folder of OBJ or glTF files; default: download Sweet Home 3D's furniture to the cache
size: 128 # pixels, square
hold_out: 8 # of this many azimuths, one is for validation and one for test
models: null # default: all; or how many of the first, or a list of names
kind: chairs # of Sweet Home 3D's pieces; or tables
