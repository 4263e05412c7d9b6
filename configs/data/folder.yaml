name: folder
root: null # the folder with your images and masks
spec: null # a YAML file that says how it is read, as check-data's spec_out writes; default: suggested
images: null # a folder name, or a file pattern such as raw/*.tif; default: detected
masks: null # likewise; files pair by what the wildcards match
channels: null # the number of bands, to keep or drop alpha, or to read pages as bands
classes: null # a class table, or [names], or false for none; default: a table under a usual name
ignore: null # class names, mask values or [R,G,B] colours not to score; []: score 255 too
encoding: auto # or index, colour, alpha, binary
snap: false # move smeared mask values, as in JPEG files, to the nearest label
mask_rotation: auto # or upright, stored: how masks lie against photos with an EXIF rotation
skip_unpaired: false # pass over images without a mask, and masks without an image
unannotated: auto # or background, skip: COCO's and YOLO's images without a shape
val_fraction: 0.2 # held out when there is no validation split
test_fraction: null # held out for testing, when there is no test split
folds: null # cross-validation, in place of val_fraction
fold: 0 # the one that is validated on
group: null # what stays in one split: folder, a regular expression, a CSV file or false; default: detected
split_seed: 0
