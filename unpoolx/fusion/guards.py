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
from torch import nn

from unpoolx.fusion.recognise import type_of
from unpoolx.ops.fused.setting import applies
from unpoolx.ops.torch_internals import HOOKS, TABLES, has_global_hooks

Plan = TypeVar("Plan")

# The attributes that a plan may depend on, beside parameters, buffers and children.
_SETTINGS = {
    nn.BatchNorm2d: ("training", "eps", "momentum", "track_running_stats"),
    nn.SyncBatchNorm: ("training",),
    nn.Conv2d: ("stride", "padding", "dilation", "padding_mode"),
    nn.ConvTranspose2d: ("stride", "padding", "dilation", "output_padding"),
    nn.Dropout2d: ("training",),
}
_forward_of = operator.attrgetter("forward")


class _Guard:
    """What a plan was made from. Its lists are columns, so that the checks loop in C."""

    plan: Any

    def __init__(self, container: nn.Sequential) -> None:
        self.modules = list(container.modules())[1:]  # not the key, or it would never be freed
        self.kinds = list({id(kind): kind for kind in map(type, self.modules)}.values())
        tables = [
            (vars(each), name)
            for each in (container, *self.modules)
            for name in TABLES
            if vars(each)[name] or (name == TABLES[-1] and isinstance(each, nn.Sequential))
        ]
        settings = [
            (vars(each), name) for each in self.modules for name in _SETTINGS.get(type_of(each), ())
        ]
        self.tables = [own[name] for own, name in tables]
        self.settings = _columns([*settings, *tables])
        self.hooks = _columns(list(itertools.product(map(vars, self.modules), HOOKS)))
        self.values = self._current_values()

    def _current_values(self) -> list[Any]:
        return [
            *map(dict.get, *self.settings),
            *itertools.chain.from_iterable(self.tables),  # the names, in their order
            *itertools.chain.from_iterable(map(dict.values, self.tables)),
            *map(type, self.modules),
            *map(_forward_of, self.kinds),
        ]

    def holds(self) -> bool:
        values = self._current_values()
        return len(values) == len(self.values) and all(map(operator.is_, values, self.values))

    def sees_hooks(self) -> bool:
        return any(map(dict.get, *self.hooks)) or has_global_hooks()


def _columns(pairs: list[tuple[Any, str]]) -> tuple[Any, Any]:
    return [dictionary for dictionary, _ in pairs], [key for _, key in pairs]


_GUARDS: weakref.WeakKeyDictionary[nn.Module, _Guard] = weakref.WeakKeyDictionary()


def cached(container: nn.Sequential, make: Callable[[Any], Plan]) -> Plan:
    """`make(container)`, or its earlier result if that still holds."""
    if torch.compiler.is_compiling() or not applies():
        return make(container)
    guard = _GUARDS.get(container)
    if guard is not None and guard.holds() and not guard.sees_hooks():
        return guard.plan
    _GUARDS.pop(container, None)
    guard = _Guard(container)
    guard.plan = make(container)
    # A hook may refer to the container, and would keep it alive.
    if not guard.sees_hooks() and not any(map(vars(container).get, HOOKS)):
        _GUARDS[container] = guard
    return guard.plan
