"""Finds models, decoders, data sets and losses by name."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any, TypeVar

from unpoolx.checks import check_choice
from unpoolx.errors import UserError

Part = TypeVar("Part", bound=Callable[..., Any])

# The package whose modules register the built-in parts of each kind.
_PACKAGES = {
    "model": "unpoolx.models",
    "decoder": "unpoolx.models.decoders",
    "loss": "unpoolx.tasks.losses",
}
_PARTS: dict[str, dict[str, Any]] = {kind: {} for kind in _PACKAGES}


def register(kind: str, name: str) -> Callable[[Part], Part]:
    """Make a class, or a function that builds one, available as `name`."""
    check_choice("kind of part", kind, _PACKAGES)

    def add(part: Part) -> Part:
        _PARTS[kind][name] = part
        return part

    return add


def names(kind: str) -> list[str]:
    package = importlib.import_module(_PACKAGES[kind])
    for module in pkgutil.iter_modules(getattr(package, "__path__", [])):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return sorted(_PARTS[kind])


def lookup(kind: str, name: str) -> Any:
    check_choice(kind, name, names(kind))
    return _PARTS[kind][name]


def bind(kind: str, name: str, given: dict[str, Any], offered: dict[str, Any]) -> dict[str, Any]:
    """A part's keyword arguments: those `given`, and those `offered` that it asks for by name."""
    part = lookup(kind, name)
    parameters = list(inspect.signature(part).parameters.values())
    if kind == "loss" and not inspect.isclass(part):
        parameters = parameters[2:]  # the logits and the target
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    if not any(p.kind == p.VAR_KEYWORD for p in parameters):
        for key in given:
            check_choice(f"{name} argument", key, named)
    arguments = {key: value for key, value in offered.items() if key in named} | given
    for key, parameter in named.items():
        if key not in arguments and parameter.default is parameter.empty:
            raise UserError(f"The {kind} {name} needs its argument {key}.")
    return arguments
