max_steps: 10000 # optimiser steps
max_epochs: null # if set, decides max_steps
max_minutes: null # save and stop after this long; resume= goes on
patience: null # end the run after this many validations in a row with no better score; metrics.json then has stopped_early
min_loss_drop: null # patience waits for the training loss to fall by this share instead; such as 0.02
min_steps: null # patience ends no run sooner
ema: null # validate and save a moving average of the weights, with this decay; such as 0.999
batch_size: 4 # samples a forward pass, over all ranks together
accumulate: 1 # forward passes a step
clip_grad_norm: null
validate_every: 500
checkpoint_every: 100
log_every: 10
eval_batch_size: 4
batch_norm: recompute # recompute (before each validation), running or frozen
batch_norm_batches: 20 # batches to recompute over; null is one epoch
freeze: [] # parts to hold still, with their BatchNorm statistics; such as [encoder]
calibrate_batches: null # fit a pretrained encoder's BatchNorm to so many batches before training
device: auto # or cpu, cuda, mps ...
precision: auto # mixed on CUDA and float32 elsewhere; or float32, bfloat16 (faster on a recent CPU), float16
channels_last: true # on the CPU and CUDA; other devices are always contiguous
workers: auto # loader processes
compile: auto # torch.compile, for long runs on one GPU; or true, false
