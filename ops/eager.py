"""The shortcut that plain eager calls take: checks, kernel and gradient in C++, in one call.

A small op takes less time than Python needs to describe it, and on a GPU the card would wait.
Each function here returns None where the general route is needed, as all do until `enable`.
"""

import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from . import native, primitives
from .build import Library
from .geometry import Geometry, cached_geometry
from .switches import Switches

LIBRARY = Library("eager", ["eager/module.cpp"], ["-O1"], module="unpoolx_eager")
MAX_CELLS = 2**18  # on the CPU, larger calls would not repay the build

max_pool: Callable[..., Any] = lambda *_: None  # noqa: E731
at_switches = at_windows = max_pool
_enabled: set[int] = set()


def enable(x: Tensor) -> None:
    """Have later calls on tensors like `x` take the shortcut, if they have native kernels."""
    global max_pool, at_switches, at_windows
    if type(x) is not Tensor or torch.jit.is_tracing() or (x.is_cpu and x.numel() > MAX_CELLS):
        return
    library = int(x.dtype != torch.float32) if x.is_cpu else 2 + x.get_device()  # as `library_of`
    if library in _enabled or native.kernels_for(x) is None:
        return
    _enabled.add(library)
    # Python's headers are a package of their own on some systems, and all works without them.
    if Path(sysconfig.get_path("include"), "Python.h").exists() and LIBRARY.load():
        module = LIBRARY.imported
        module.bind(Switches, cached_geometry, _general_route, library)
        max_pool, at_switches, at_windows = module.max_pool, module.at_switches, module.at_windows


def _general_route(spreads: bool, x: Tensor, packed: Any, flat: Any, channels_last: bool) -> Tensor:
    primitive = primitives.spread if spreads else primitives.collect
    return primitive(x, packed, Geometry.from_flat(flat), channels_last)
