name: segmentation
size: null # [height, width] at which the model sees images; scores are at the masks' own size
loss: cross_entropy # dice, focal, tversky, lovasz, a registered one, or a list of these
loss_weights: null # one for each loss; default: all 1
class_weights: sqrt_median_frequency # none, median_frequency, sqrt_median_frequency, enet or a list
enet_constant: 1.02 # c in ENet's weight 1 / ln(c + share)
loss_mean: pixels # divide the summed loss by the scored pixels, their weights, or the images
monitor: miou # chooses best.pt; any mean in eval's JSON, or one class's score, as in dice/crack
boundary_f1: false # in validation too; slow
label_stride: 1 # take the loss at every nth row and column; 8 for ENet's encoder alone
crops: null # objects or proposals: train on DeconvNet's crops round objects, not on whole images
crop_size: 250 # the side that those are resized to, before augment
samples: null # Monte Carlo passes, for a model that samples; null is model.samples, 0 is none
flips: none # in validation and by default later, average over horizontal, vertical or both flips
augment: ${augment}
