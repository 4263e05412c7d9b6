name: sgd
lr: 0.01
momentum: 0.9
dampening: 0.0
weight_decay: 0.0005
no_decay: [bias]
bias_lr_factor: 1.0
encoder_lr_factor: 1.0
