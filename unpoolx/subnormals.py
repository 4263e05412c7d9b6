"""Flushing subnormal numbers to zero, on all of torch's threads.

Weight decay drives dead filters below 1e-38, where a CPU takes a hundred times as long over each
product. Keep it to the work of a model: other code needs subnormals, and SciPy's k-d tree crashes
without them.
"""

import ctypes
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import torch


@contextmanager
def flushing_subnormals() -> Iterator[None]:
    np.finfo(np.float32), np.finfo(np.float64)  # NumPy warns if it first looks while they flush
    was_flushing = sys.float_info.min / 2 == 0
    _set_everywhere(True)
    try:
        yield
    finally:
        _set_everywhere(was_flushing)


def _set_everywhere(flush: bool) -> None:
    torch.set_flush_denormal(flush)  # for this thread, and for those that it starts later
    with suppress(AttributeError, OSError, TypeError):  # a system without OpenMP's GNU interface
        process, environment = _process(), ctypes.create_string_buffer(1024)
        process.fegetenv(environment)
        process.GOMP_parallel(process.fesetenv, environment, torch.get_num_threads(), 0)


_process = functools.cache(lambda: ctypes.CDLL(None))
