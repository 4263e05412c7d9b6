"""Keeping BatchNorm's statistics true to the weights that they are saved with."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from unpoolx.engine.distributed import DistributedContext

MOMENTUM = 0.1

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm


def norm_layers(model: nn.Module) -> list[BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, BatchNorm)]


def is_warming_up(step: int) -> bool:
    return 1 / (step + 1) >= MOMENTUM


def set_momentum(layers: list[BatchNorm], step: int) -> None:
    """Average the first steps evenly, or the initial mean 0 and variance 1 would linger."""
    for layer in layers:
        layer.momentum = max(MOMENTUM, 1 / (step + 1))


@contextmanager
def recomputing(model: nn.Module, frozen: Collection[BatchNorm] = ()) -> Iterator[None]:
    """Replace the statistics by their mean over the forward passes made inside, with no dropout.

    Running averages trail the weights, and were taken with dropout on, which widens the variance.
    A layer that is `frozen`, or that the model's own `train` leaves so, keeps its statistics.
    """
    model.train()
    layers = [layer for layer in norm_layers(model) if layer.training and layer not in frozen]
    model.eval()
    for layer in layers:
        layer.reset_running_stats()
        layer.momentum = None
        layer.train()
    yield
    for layer in layers:
        layer.momentum = MOMENTUM
    model.eval()


@contextmanager
def calibrating(
    model: nn.Module, world: DistributedContext, frozen: Collection[BatchNorm] = ()
) -> Iterator[None]:
    """Make training mode compute what eval mode does, on the forward passes made inside.

    Each layer takes the statistics of its input, and the scale and shift that make up for them.
    """
    seen: dict[BatchNorm, list[Tensor]] = {
        each: [] for each in norm_layers(model) if each not in frozen
    }

    def note(layer: BatchNorm, inputs: tuple[Tensor]) -> None:
        channels = inputs[0].transpose(0, 1).flatten(1).float()
        seen[layer].append(torch.stack(torch.var_mean(channels, 1, correction=0)))

    with ExitStack() as hooks:
        for layer in seen:
            hooks.enter_context(layer.register_forward_pre_hook(note))
        yield
    for layer, batches in seen.items():
        if not batches or layer.running_mean is None or layer.running_var is None:
            continue
        moments = torch.stack(batches).mean(0)  # training mode sees each batch's own variance
        world.average_(moments)
        variance, mean = moments
        gain = layer.weight * (layer.running_var + layer.eps).rsqrt()
        layer.bias.add_(gain * (mean - layer.running_mean))
        layer.weight.copy_(gain * (variance + layer.eps).sqrt())
        layer.running_mean.copy_(mean)
        layer.running_var.copy_(variance)


def synchronise(model: nn.Module) -> None:
    """Swap in SyncBatchNorm. Not for a subclass, which may do more: timm's hold an activation."""
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d):
            model.set_submodule(name, nn.SyncBatchNorm.convert_sync_batchnorm(layer))


def share_statistics(layers: list[BatchNorm], world: DistributedContext) -> None:
    for layer in layers:
        for statistic in (layer.running_mean, layer.running_var):
            if statistic is not None:
                world.average_(statistic)
