# AdamW along the gradients' principal axes. It suits large kernels; on wide layers a step is slow.
name: soap
lr: 0.003
betas: [0.9, 0.99] # the second also averages the covariances
eps: 1.0e-8
weight_decay: 0.05
no_decay: [bias, norm_scale, norm_shift, slope]
bias_lr_factor: 1.0
encoder_lr_factor: 1.0
