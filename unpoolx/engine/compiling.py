"""When a training step goes through `torch.compile`."""

import importlib.util
from typing import Any

import torch
from torch import nn

from unpoolx.engine.settings import TrainerSettings
from unpoolx.engine.world import World
from unpoolx.errors import UserError
from unpoolx.tasks.task import Tensors

MIN_STEPS = 2000  # that repay a minute or two of compiling
STEADY_STEPS = 10  # of one batch shape in a row, before `auto` compiles for that shape


class Compiled:
    """Chooses between a model and its compiled form, which share their weights.

    `auto` compiles a long run on one GPU, where the card would otherwise wait for Python. It
    records CUDA graphs, so it keeps to one shape of batch. On a CPU our own kernels are faster.
    """

    def __init__(
        self, model: nn.Module, settings: TrainerSettings, world: World, steps: int
    ) -> None:
        self.model, self.always = model, settings.compile is True
        self.compiled: Any = None
        self.shapes: list[torch.Size] = []
        self.repeats = 0
        if self.always:
            self.compiled = torch.compile(model)
        elif settings.compile == "auto" and steps >= MIN_STEPS and _pays(world):
            # A graph's replay overwrites the gradients of the one before.
            mode = "reduce-overhead" if settings.accumulate == 1 else "default"
            self.compiled = torch.compile(model, mode=mode, dynamic=False)

    def choose(self, batches: list[Tensors]) -> Any:
        if self.compiled is None or self.always:
            return self.model if self.compiled is None else self.compiled
        shapes = [part.shape for batch in batches for part in batch.values()]
        if self.repeats < STEADY_STEPS:
            self.shapes, self.repeats = shapes, self.repeats + 1 if shapes == self.shapes else 0
            return self.model
        return self.compiled if shapes == self.shapes else self.model

    def give_up(self, error: Exception) -> None:
        """Go on without compiling, unless that was asked for."""
        if self.always or isinstance(error, UserError):
            raise error
        self.compiled = None
        print(f"Warning: torch.compile failed, so the run goes on without it: {error!r:.300}")


def _pays(world: World) -> bool:
    has_triton = importlib.util.find_spec("triton") is not None
    return world.device.type == "cuda" and world.size == 1 and has_triton
