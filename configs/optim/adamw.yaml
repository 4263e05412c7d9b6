name: adamw
lr: 0.002
betas: [0.9, 0.999]
eps: 1.0e-8
weight_decay: 0.01
no_decay: [bias, norm_scale, norm_shift, slope] # kinds of parameter; the fifth kind is weight
bias_lr_factor: 1.0
encoder_lr_factor: 1.0
