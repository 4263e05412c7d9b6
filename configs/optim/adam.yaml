name: adam
lr: 0.0005
betas: [0.9, 0.999]
eps: 1.0e-8
weight_decay: 0.0 # L2, added to the gradient
no_decay: []
bias_lr_factor: 1.0
encoder_lr_factor: 1.0
