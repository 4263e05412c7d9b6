"""Keeps a container's plan for as long as its layers stay as they are.

Python runs slowly between two kernels, which leave nothing of it in the cache: planning ENet anew
in each call would take a fifth of its inference. A plan refers to the layers' own tensors and
derives nothing from their values, so changed weights need no new one.
"""

import itertools
import operator
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import nn

from unpoolx.fusion.recognise import FUNCTIONS, METHODS, iterates_plainly
from unpoolx.ops.fused.setting import applies
from unpoolx.ops.torch_internals import CALL_SLOT, HOOKS, TABLES, has_global_hooks

Plan = TypeVar("Plan")

# The attributes that a plan may depend on, beside parameters, buffers and children. A weight or a
# statistic is among them when it is assigned as a plain tensor.
_CONVOLUTION = ("weight", "bias", "stride", "padding", "dilation", "groups", "padding_mode")
_NORM = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked", "training")
_SETTINGS: dict[type, tuple[str, ...]] = {
    nn.BatchNorm2d: (*_NORM, "eps", "momentum", "track_running_stats"),
    nn.SyncBatchNorm: _NORM,
    nn.Conv2d: _CONVOLUTION,
    nn.ConvTranspose2d: (*_CONVOLUTION, "output_padding"),
    nn.Dropout2d: ("training",),
    nn.PReLU: ("weight",),
}


class _Guard:
    """What a plan was made from. Its lists are columns, so that the checks loop in C."""

    plan: Any

    def __init__(self, container: nn.Sequential) -> None:
        self.modules = list(container.modules())[1:]  # not the key, or it would never be freed
        methods = {
            kind: [name for name in (*METHODS, "__call__") if hasattr(kind, name)]
            for kind in set(map(type, self.modules))
        }
        code = [(kind, name) for kind, names in methods.items() for name in names]
        self.code = _columns(
            [*code, *((F, FUNCTIONS[kind]) for kind in methods & FUNCTIONS.keys())]
        )
        tables = [
            (vars(each), name)
            for each in (container, *self.modules)
            for name in TABLES
            if vars(each)[name] or (name == TABLES[-1] and isinstance(each, nn.Sequential))
        ]
        settings = [
            (vars(each), name)
            for each in self.modules
            for name in (*_SETTINGS.get(type(each), ()), CALL_SLOT)
        ]
        self.tables = [own[name] for own, name in tables]
        self.settings = _columns([*settings, *tables])
        self.hooks = _columns(  # and methods that an instance has for itself
            [(vars(each), name) for each in self.modules for name in (*HOOKS, *methods[type(each)])]
        )
        self.values = self._current_values()

    def _current_values(self) -> list[Any]:
        return [
            *map(dict.get, *self.settings),
            *itertools.chain.from_iterable(self.tables),  # the names, in their order
            *itertools.chain.from_iterable(map(dict.values, self.tables)),
            *map(type, self.modules),
            *map(getattr, *self.code),
        ]

    def holds(self) -> bool:
        values = self._current_values()
        return len(values) == len(self.values) and all(map(operator.is_, values, self.values))

    def sees_hooks(self) -> bool:
        return any(map(dict.get, *self.hooks)) or has_global_hooks()


def _columns(pairs: list[tuple[Any, str]]) -> tuple[Any, Any]:
    return [owner for owner, _ in pairs], [key for _, key in pairs]


_GUARDS: weakref.WeakKeyDictionary[nn.Module, _Guard] = weakref.WeakKeyDictionary()


def cached(container: nn.Sequential, make: Callable[[Any], Plan]) -> Plan:
    """`make(container)`, or its earlier result if that still holds."""
    if torch.compiler.is_compiling() or not applies() or not iterates_plainly(container):
        return make(container)
    guard = _GUARDS.get(container)
    if guard is not None and guard.holds() and not guard.sees_hooks():
        return guard.plan
    _GUARDS.pop(container, None)
    guard = _Guard(container)
    guard.plan = make(container)
    # A hook may refer to the container, and would keep it alive.
    if not guard.sees_hooks() and not any(map(vars(container).get, (*HOOKS, "forward"))):
        _GUARDS[container] = guard
    return guard.plan
