"""Keeping BatchNorm's statistics true to the weights that they are saved with."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from unpoolx.engine.world import World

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
def recomputing(model: nn.Module) -> Iterator[None]:
    """Replace the statistics by their mean over the forward passes made inside, with no dropout.

    Running averages trail the weights, and were taken with dropout on, which widens the variance.
    A layer that the model's own `train` leaves frozen keeps its statistics.
    """
    model.train()
    layers = [layer for layer in norm_layers(model) if layer.training]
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
def calibrating(model: nn.Module, world: World) -> Iterator[None]:
    """Make training mode compute what eval mode does, on the forward passes made inside.

    Each layer takes the statistics of its input, and the scale and shift that make up for them.
    """
    seen: dict[BatchNorm, list[Tensor]] = {layer: [] for layer in norm_layers(model)}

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


def share_statistics(model: nn.Module, world: World) -> None:
    for layer in norm_layers(model):
        for statistic in (layer.running_mean, layer.running_var):
            if statistic is not None:
                world.average_(statistic)
