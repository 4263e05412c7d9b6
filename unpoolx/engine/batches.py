"""Batches for training and evaluation.

Training reads one endless stream: every epoch's shuffle, one after another. A sample and its
augmentation depend only on the seed and its position in that stream. So a resumed run needs only a
position, and the numbers of workers and ranks change nothing.
"""

import functools
import itertools
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from enum import IntEnum
from multiprocessing import resource_tracker
from multiprocessing.process import BaseProcess
from typing import TypeVar, cast

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from unpoolx.engine.distributed import DistributedContext, machine_memory, suits_channels_last
from unpoolx.errors import UserError
from unpoolx.tasks.task import Task, Tensors

Item = TypeVar("Item")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class RandomStream(IntEnum):
    """What random numbers are drawn for. Each purpose has a sequence of its own."""

    SHUFFLE = 0
    SAMPLE = 1
    STEP = 2
    EVALUATION = 3


def derive_seed(seed: int, purpose: RandomStream, *position: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=(purpose, *position)).generate_state(1)[0])


@functools.lru_cache(maxsize=2)
def _shuffle(seed: int, epoch: int, size: int) -> list[int]:
    generator = torch.Generator().manual_seed(derive_seed(seed, RandomStream.SHUFFLE, epoch))
    return torch.randperm(size, generator=generator).tolist()


class Batches(Dataset):
    """A sequence whose items are lists of batches."""

    def __len__(self) -> int:
        raise NotImplementedError

    def make(self, item: int) -> list[Tensors]:
        raise NotImplementedError

    def __getitem__(self, item: int) -> list[Tensors] | UserError:
        try:
            with torch.random.fork_rng(devices=[]):
                return self.make(item)
        except UserError as error:
            return error  # raised in a worker, it would reach the user inside a traceback

    def load(self, workers: int, pin: bool = False) -> Generator[list[Tensors], None, None]:
        for batches in self._items(workers, pin):
            if isinstance(batches, UserError):
                raise batches
            yield batches

    def _items(self, workers: int, pin: bool) -> Iterator[list[Tensors] | UserError]:
        loader = DataLoader(
            self,
            batch_size=None,
            num_workers=min(workers, len(self)),
            pin_memory=pin,
            worker_init_fn=_serve_parent,
            generator=torch.Generator(),  # or starting a loader would draw from the model's numbers
        )
        done = 0
        try:
            with _starting_workers() if workers else nullcontext():
                items = iter(loader)
            for item in items:
                done += 1
                yield item
        except (RuntimeError, OSError, EOFError):
            # A signal to the whole job ends a fork server, and so its workers. A run that is to
            # stop needs one more item before it looks at the signal and saves.
            if workers and done < len(self) and multiprocessing.get_start_method() == "forkserver":
                yield self[done]
            raise


@contextmanager
def _starting_workers() -> Iterator[None]:
    """Workers that are not forked take seconds to import torch, and start at each validation."""
    method = multiprocessing.get_start_method()
    if method == "forkserver":
        multiprocessing.set_forkserver_preload(["__main__", __name__, "torchvision"])
    with ExitStack() as stack:
        if method == "spawn" and sys.platform != "win32":  # they inherit the mask meanwhile
            resource_tracker.ensure_running()  # whose start would lift it
            before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def _serve_parent(worker: int) -> None:
    # Ctrl-C and Slurm signal the workers too, but the parent needs them until it has saved.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)

    def end_with_parent() -> None:  # torch watches a fork server instead, which waits for us
        cast(BaseProcess, multiprocessing.parent_process()).join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


@dataclass
class TrainingBatches(Batches):
    """For each of `steps`, this rank's share of `accumulate` batches, from `position` onwards."""

    task: Task
    world: DistributedContext
    seed: int
    steps: range
    position: int
    batch_size: int
    accumulate: int = 1

    def __len__(self) -> int:
        return len(self.steps)

    def make(self, item: int) -> list[Tensors]:
        batches = []
        for batch in range(item * self.accumulate, (item + 1) * self.accumulate):
            start = self.position + batch * self.batch_size
            share = range(start + self.world.rank, start + self.batch_size, self.world.size)
            batches.append(self.task.collate([self._sample(p, self.steps[item]) for p in share]))
        return batches

    def _sample(self, position: int, step: int) -> Tensors:
        size = self.task.training_size()
        epoch, place = divmod(position, size)
        torch.default_generator.manual_seed(derive_seed(self.seed, RandomStream.SAMPLE, position))
        sample = self.task.training_sample(_shuffle(self.seed, epoch, size)[place], step)
        # Memory that is taken bit by bit is never refused: the system kills the process instead.
        count = self.batch_size * self.accumulate // self.world.size
        needed = count * sum(part.nbytes for part in sample.values())
        if needed > machine_memory():
            raise UserError(
                f"The {count:,} samples of a step take {needed / 1e9:,.0f} GB, and this machine "
                f"has {machine_memory() / 1e9:.0f}. Lower trainer.batch_size or "
                "trainer.accumulate, or use smaller images (augment.crop=[H,W] or task.size=[H,W])."
            )
        return sample


@dataclass
class EvaluationBatches(Batches):
    """The samples from each of `starts` onwards, cut into batches wherever their size changes."""

    task: Task
    split: str
    starts: range
    batch_size: int

    def __len__(self) -> int:
        return len(self.starts)

    def make(self, item: int) -> list[Tensors]:
        start = self.starts[item]
        stop = min(start + self.batch_size, len(self.task.source.split(self.split)))
        torch.default_generator.manual_seed(derive_seed(0, RandomStream.SAMPLE, start))
        samples = [self.task.evaluation_sample(self.split, index) for index in range(start, stop)]
        runs = itertools.groupby(samples, lambda sample: [part.shape for part in sample.values()])
        return [self.task.collate(list(run)) for _, run in runs]


def spread_evenly(items: Sequence[Item], most: int) -> list[Item]:
    """From all over `items`, as neighbours are often alike."""
    count = min(len(items), most)
    return [items[k * len(items) // count] for k in range(count)]


def to_device(batch: Tensors, device: torch.device, channels_last: bool) -> Tensors:
    moved = {
        name: part.to(device, non_blocking=device.type == "cuda") for name, part in batch.items()
    }
    if not suits_channels_last(device):
        return {name: part.contiguous() for name, part in moved.items()}
    if not channels_last:
        return moved
    return {
        name: part.contiguous(memory_format=torch.channels_last) if part.ndim == 4 else part
        for name, part in moved.items()
    }
