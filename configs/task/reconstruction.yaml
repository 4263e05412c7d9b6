name: reconstruction
labels: 0 # training images that keep their label: 0, a multiple of the classes, or all
label_seed: 0 # chooses them
input_loss: mse # or rmse, taken of each image
input_weight: 1.0 # with both weights 0, the encoder learns from the labels alone
intermediate_weight: 0.0
top_factor: 1.0 # of the top map's share in that loss, with model.decode_labels
warmup_steps: 0 # over which both weights rise from 0
