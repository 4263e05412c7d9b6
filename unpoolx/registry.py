"""Finds models, decoders, data sets and losses by name."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, TypeVar

from unpoolx.checks import check_choice

Part = TypeVar("Part", bound=Callable[..., Any])

# The package whose modules register the built-in parts of each kind.
_PACKAGES = {"model": "unpoolx.models", "decoder": "unpoolx.models.decoders"}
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
