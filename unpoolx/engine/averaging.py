"""A moving average of a model's weights, which is validated and saved in their place."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from unpoolx.engine.batch_norm import norm_layers
from unpoolx.engine.distributed import DistributedContext


class Average:
    """Of the parameters and of BatchNorm's statistics.

    It is swapped into the model rather than kept in a second one: not every model can be copied.
    """

    def __init__(self, model: nn.Module, decay: float, world: DistributedContext) -> None:
        self.decay, self.world = decay, world
        buffers = [buffer for layer in norm_layers(model) for buffer in layer.buffers()]
        self.counters = [buffer for buffer in buffers if not buffer.is_floating_point()]
        self.live = [each for each in (*model.parameters(), *buffers) if each.is_floating_point()]
        self.restart()

    def restart(self) -> None:
        """From the model as it is."""
        self.averaged = [each.detach().clone() for each in self.live]

    def update(self, step: int) -> None:
        """After `step`, counted from 0. The decay rises from 0.1, or the initial weights linger."""
        decay = min(self.decay, (1 + step) / (10 + step))
        get_ema_multi_avg_fn(decay)(self.averaged, self.live, step)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The model has the average, which keeps the statistics that are recomputed meanwhile."""
        own = [each.detach().clone() for each in self.live + self.counters]
        for average, each in zip(self.averaged, self.live, strict=True):
            if not isinstance(each, nn.Parameter):
                self.world.broadcast_(average)  # as the main rank's alone are saved
        _copy(self.live, self.averaged)
        try:
            yield
            _copy(self.averaged, self.live)
        finally:
            _copy(self.live + self.counters, own)


@torch.no_grad()
def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
