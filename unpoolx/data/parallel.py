"""Reads a whole split, with a progress bar on a terminal."""

import os
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import TypeVar

import numpy as np
import torch

from unpoolx.messages import terminal_bar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], title: str
) -> Iterator[Result]:
    """Results in order. Pillow decodes outside the GIL."""
    with ThreadPool(min(8, os.cpu_count() or 1)) as pool:
        yield from terminal_bar(pool.imap(work, items, chunksize=8), title, len(items))


def read_seeded(read: Callable[[int], object], count: int, title: str) -> Iterator[np.ndarray]:
    """The same arrays each time, even from a user's set that draws random numbers."""
    for index in terminal_bar(range(count), title):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(index)
            array = np.asarray(read(index))
        yield array
