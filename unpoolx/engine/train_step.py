"""One optimiser step: forward, backward and update, over accumulated batches and all ranks."""

from collections.abc import Collection
from contextlib import nullcontext
from functools import partial

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from unpoolx.engine import batch_norm
from unpoolx.engine.batches import to_device
from unpoolx.engine.compiling import Compiled, Losses
from unpoolx.engine.distributed import DistributedContext
from unpoolx.engine.optimiser import Optimiser
from unpoolx.engine.precision import choose_precision
from unpoolx.engine.settings import TrainerSettings
from unpoolx.models.registry import Model, has_users_parts
from unpoolx.subnormals import flushing_subnormals
from unpoolx.tasks.task import Task, Tensors


class TrainStep:
    def __init__(
        self,
        model: Model,
        task: Task,
        optimiser: Optimiser,
        settings: TrainerSettings,
        world: DistributedContext,
        steps: int,
        frozen: Collection[batch_norm.BatchNorm] = (),
    ) -> None:
        self.model, self.task, self.optimiser = model, task, optimiser
        self.settings, self.world = settings, world
        self.parallel = None
        if world.size > 1:  # a user's model may skip layers, always or at random
            unused = has_users_parts(model)
            self.parallel = DistributedDataParallel(model, find_unused_parameters=unused)
        self.compiled = Compiled(model, task.losses, settings, world, steps)
        self.precision = choose_precision(settings.precision, world.device)
        self.scaler = torch.GradScaler(world.device.type, enabled=self.precision == torch.float16)
        layers = batch_norm.norm_layers(model)
        self.frozen = layers if settings.batch_norm == "frozen" else frozen
        self.norm_layers = [layer for layer in layers if layer not in self.frozen]

    @flushing_subnormals()
    def __call__(self, batches: list[Tensors], step: int) -> Tensors:
        """Update the model, and return this rank's share of each mean loss term.

        Those stay on the device: nothing here waits for it.
        """
        # Terms are divided by counts over all batches and ranks, so the split changes no update.
        counts = [self.task.counts(batch) for batch in batches]
        totals = self.world.sum({name: sum(each[name] for each in counts) for name in counts[0]})
        if not any(totals.values()):  # momentum and weight decay would still move the weights
            return dict.fromkeys(totals, torch.zeros(()))

        self._enter_training_mode()
        # The compiler would start anew for each of the first steps' momenta.
        warming_up = self.settings.batch_norm == "running" and batch_norm.is_warming_up(step)
        backward, shares = partial(self._backward, batches, totals), None
        if not warming_up and self.compiled.takes(batches):
            shares = self.compiled.run(backward)
        if shares is None:
            batch_norm.set_momentum(self.norm_layers, step)
            shares = backward(self.task.losses)

        if self.settings.clip_grad_norm is not None:
            self.scaler.unscale_(self.optimiser.torch)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip_grad_norm)
        self.scaler.step(self.optimiser.torch)
        self.scaler.update()
        self.optimiser.torch.zero_grad()
        return shares

    def _backward(
        self, batches: list[Tensors], totals: dict[str, float], losses: Losses
    ) -> Tensors:
        shares: Tensors = {}
        for batch in batches:
            more_to_come = batch is not batches[-1]
            with self.parallel.no_sync() if self.parallel and more_to_come else nullcontext():
                sums = self.forward(self.parallel or self.model, batch, losses)
                terms = {name: value / (totals[name] or 1) for name, value in sums.items()}
                # DistributedDataParallel averages the gradients that are to be added.
                loss = torch.stack(list(terms.values())).sum() * self.world.size
                self.scaler.scale(loss).backward()
            for name, value in terms.items():
                shares[name] = shares.get(name, 0) + value.detach()
        return shares

    @flushing_subnormals()
    def forward(self, model: nn.Module, batch: Tensors, losses: Losses | None = None) -> Tensors:
        device, mixed = self.world.device, self.precision != torch.float32
        batch = to_device(batch, device, self.settings.channels_last)
        with torch.autocast(device.type, self.precision) if mixed else nullcontext():
            return (losses or self.task.losses)(model, batch)

    def _enter_training_mode(self) -> None:
        self.model.train()
        for layer in self.frozen:
            layer.eval()
