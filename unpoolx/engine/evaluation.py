"""Scoring a model on a split, in float32, with each sample that it has not learnt counted once."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from unpoolx.checkpoints import checkpoint
from unpoolx.checkpoints.held_out import (
    history_of,
    leave_out_own_training,
    leave_out_trained,
    with_training_on,
)
from unpoolx.engine.batches import (
    EvaluationBatches,
    RandomStream,
    derive_seed,
    spread_evenly,
    to_device,
)
from unpoolx.engine.build import place
from unpoolx.engine.distributed import DistributedContext, Result, keep_safe_layout
from unpoolx.engine.precision import full_float32
from unpoolx.engine.settings import TrainerSettings
from unpoolx.errors import UserError
from unpoolx.messages import progress_bar
from unpoolx.tasks.task import EACH, Scores, Task, Tensors

MAX_BATCH_BYTES = 128 << 20


class Abandoned(Exception):
    """A signal arrived during an evaluation, whose scores would be partial."""


@dataclass
class Evaluator:
    task: Task
    world: DistributedContext
    batch_size: int
    workers: int
    channels_last: bool
    trains: bool = False  # whether the models learn from the task's training split

    @classmethod
    def of_trainer(
        cls, task: Task, settings: TrainerSettings, world: DistributedContext
    ) -> "Evaluator":
        workers = world.loader_workers(settings.workers)
        leave_out_own_training(task.source, "val")
        return cls(task, world, settings.eval_batch_size, workers, settings.channels_last, True)

    def size(self, split: str) -> int:
        size = len(self.task.source.split(split))
        if size == 0:
            raise UserError(f"The {split} split of {self.task.source.name} is empty.")
        return size

    def score(
        self, model: nn.Module, split: str, interrupted: Callable[[], bool] = lambda: False
    ) -> Scores:
        return self.score_each(model, split, interrupted)[0]

    @torch.no_grad()
    @full_float32()
    def score_each(
        self, model: nn.Module, split: str, interrupted: Callable[[], bool] = lambda: False
    ) -> tuple[Scores, list[Tensors]]:
        """The split's scores, and each sample's own metric state, if the task makes any."""
        keep_safe_layout(model.eval())
        about = self._hold_out(model, split)
        size = self.size(split)
        # Ranks share out whole batches, so that the rank count changes no batch and no rounding.
        batch_size = self._fitting_batch_size(split)
        starts = range(0, size, batch_size)[self.world.rank :: self.world.size]
        loader = EvaluationBatches(self.task, split, starts, batch_size).load(self.workers)
        state: Tensors = {}
        samples: dict[int, Tensors] = {}
        with closing(loader), progress_bar(split, len(starts), "batch", self.world.is_main) as bar:
            for start, batches in zip(starts, loader, strict=True):
                if interrupted():
                    break
                # For Monte Carlo dropout.
                torch.manual_seed(derive_seed(0, RandomStream.EVALUATION, start))
                own: list[Tensors] = []
                for batch in batches:
                    batch_state = self.task.metric_state(model, self._place(batch))
                    own += _pop_samples(batch_state)
                    _add(state, batch_state)
                samples.update(enumerate(own, start))
                bar.update()
        if self.world.any(interrupted()):
            raise Abandoned
        total: Tensors = {}
        for part, their_samples in self.world.gather((state, samples)):
            _add(total, part)
            samples = samples | their_samples
        scores = {"split": split, "images": size} | about | self.task.scores(total)
        return scores, [samples[index] for index in sorted(samples)]

    def _hold_out(self, model: nn.Module, split: str) -> Scores:
        """Returns what the scores must say of it."""
        source, history = self.task.source, history_of(model)
        if self.trains:
            history = with_training_on(source, history)
        if not leave_out_trained(source, split, history):
            return {"held_out": False}
        return {"left_out": len(source.left_out(split))} if source.left_out(split) else {}

    def _fitting_batch_size(self, split: str) -> int:
        """Large photos are loaded singly, since each worker holds two batches ready."""
        first = self.task.evaluation_sample(split, 0)
        sample_bytes = sum(part.nbytes for part in first.values())
        return max(1, min(self.batch_size, MAX_BATCH_BYTES // sample_bytes))

    def load(self, path: Path) -> nn.Module:
        model = checkpoint.load(path)
        place(model, self.world, self.channels_last)
        return model

    def score_checkpoint(self, path: Path, split: str) -> Scores:
        return self.score(self.load(path), split)

    @torch.no_grad()
    @full_float32()
    def run(
        self, work: Callable[[nn.Module, Tensors], Result], model: nn.Module, batch: Tensors
    ) -> Result:
        """One of the task's methods, on the device and in the precision that scores have."""
        return work(model.eval(), self._place(batch))

    def pictures(self, model: nn.Module, split: str) -> Tensors:
        count = max(4, min(self.batch_size, 8))
        return self.run(self.task.pictures, model, self.showcase(split, count))

    def showcase(self, split: str, count: int) -> Tensors:
        """A batch of samples from all over the split."""
        indices = spread_evenly(range(self.size(split)), count)
        torch.manual_seed(derive_seed(0, RandomStream.EVALUATION))
        samples = [self.task.excerpt(self.task.evaluation_sample(split, k)) for k in indices]
        alike = [
            sample
            for sample in samples
            if all(part.shape == samples[0][name].shape for name, part in sample.items())
        ]
        return self._place(self.task.collate(alike))

    def describe(self, scores: Scores) -> str:
        source = self.task.source
        heading = f"{source.name}{' (generated)' if source.generated else ''}, "
        heading += f"{scores['split']} split, {scores['images']} images"
        if "resolution" in scores:
            heading += f" at {scores['resolution']}"
        if "flips" in scores:
            heading += f", averaged over {scores['flips']} flips"
        if "left_out" in scores:
            heading += f", without {scores['left_out']} that the weights were trained on"
        if "held_out" in scores:
            heading += ". These are training images, so the scores are not held out."
        return "\n".join(filter(None, [heading, source.note, self.task.report(scores)]))

    def _place(self, batch: Tensors) -> Tensors:
        return to_device(batch, self.world.device, self.channels_last)


def _pop_samples(batch_state: Tensors) -> list[Tensors]:
    names = [name for name in batch_state if name.startswith(EACH)]
    columns = {name.removeprefix(EACH): batch_state.pop(name).cpu() for name in names}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _add(total: Tensors, part: Tensors) -> None:
    for name, value in part.items():
        value = value.cpu()
        value = value.double() if value.is_floating_point() else value.long()
        total[name] = total[name] + value if name in total else value
