defaults:
  - command
  - _self_

checkpoint: null # a file, a run folder, or the name of shipped weights
out: model.onnx # .onnx, or .pt2 for a torch.export program
size: null # [height, width] to fix the file's input to; by default it takes any
batch_size: null # the same for the batch
resize: true # the file runs the model at its task.size, as predict does; false leaves that to you
flips: auto # average over none, horizontal, vertical or both flips; auto is as in validation
samples: auto # 0 exports bayesian_segnet as one pass without dropout; a file holds no samples
runtime: onnxruntime # the ONNX graph is tuned for it; or openvino, ncnn, coreml, nnapi, other
end_to_end: false # for segmentation: uint8 N x H x W x 3 in, class indices out
int8: false # for segmentation: quantise, calibrated on input or else on the training images
input: null # images (a file, a folder or a glob pattern) to check and calibrate on
max_images: 32 # spread evenly over those
data:
  root: null # of the checkpoint's data set, if int8 needs it and it has moved
