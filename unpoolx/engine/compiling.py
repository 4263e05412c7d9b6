"""When a training step goes through `torch.compile`, and how it comes back if that fails."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import nn

from unpoolx.engine.distributed import DistributedContext
from unpoolx.engine.settings import TrainerSettings
from unpoolx.errors import UserError
from unpoolx.messages import log
from unpoolx.tasks.task import Tensors

Losses = Callable[[nn.Module, Tensors], Tensors]

MIN_STEPS = 2000  # that repay a minute or two of compiling
STEADY_STEPS = 10  # of one batch shape in a row, before `auto` compiles for that shape
TRIAL_STEPS = 3  # the first compiles, the second records CUDA graphs and the third replays them


class Compiled:
    """A model and its losses under `torch.compile`.

    `auto` compiles a long run on one GPU, where the card would otherwise wait for Python. It
    records CUDA graphs, so it keeps to one shape of batch. On a CPU our own kernels are faster.
    """

    def __init__(
        self,
        model: nn.Module,
        losses: Losses,
        settings: TrainerSettings,
        world: DistributedContext,
        steps: int,
    ) -> None:
        self.model, self.losses, self.always = model, losses, settings.compile is True
        self.is_on = self.always or (
            settings.compile == "auto" and steps >= MIN_STEPS and _pays(world)
        )
        # A graph's replay overwrites the gradients of the one before.
        self.mode = "reduce-overhead" if settings.accumulate == 1 else "default"
        self.shapes: list[torch.Size] = []
        self.repeats = self.steps_taken = 0

    def takes(self, batches: list[Tensors]) -> bool:
        if self.always or not self.is_on:
            return self.is_on
        shapes = [part.shape for batch in batches for part in batch.values()]
        if self.repeats < STEADY_STEPS:
            self.shapes, self.repeats = shapes, self.repeats + 1 if shapes == self.shapes else 0
            return False
        return shapes == self.shapes

    def run(self, backward: Callable[[Losses], Tensors]) -> Tensors | None:
        """Forward and backward. None if `auto` gives up, and then the step leaves no trace."""
        if self.always or self.steps_taken >= TRIAL_STEPS:
            return self._run(backward)
        buffers = [(each, each.clone()) for each in self.model.buffers()]
        try:
            return self._run(backward)
        except UserError:
            raise
        except Exception as error:
            log.warning(
                f"Warning: torch.compile failed, so the run goes on without it: {error!r:.300}"
            )
        self.is_on = False
        self.model.zero_grad()
        for buffer, before in buffers:
            buffer.copy_(before)
        torch.manual_seed(torch.initial_seed())  # each step has a seed of its own
        return None

    def _run(self, backward: Callable[[Losses], Tensors]) -> Tensors:
        if not self.steps_taken:
            torch.compiler.reset()  # or the ninth model of a process would run uncompiled
            self.losses = (
                torch.compile(self.losses)
                if self.always
                else torch.compile(self.losses, mode=self.mode, dynamic=False)
            )
        self.steps_taken += 1
        with _timing_cudnn_kernels(not self.always):
            return backward(self.losses)


@contextmanager
def _timing_cudnn_kernels(on: bool) -> Iterator[None]:
    """cuDNN then tries its kernels on each new shape, which repays only where shapes repeat."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = before or on
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def _pays(world: DistributedContext) -> bool:
    has_triton = importlib.util.find_spec("triton") is not None
    return world.device.type == "cuda" and world.size == 1 and has_triton
