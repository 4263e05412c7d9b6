"""Finds models, decoders, data sets and losses by name. A name never decides what is imported."""

import functools
import importlib
import inspect
import pkgutil
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from unpoolx import plugins
from unpoolx.checks import check_choice
from unpoolx.errors import UserError, unknown_choice

Part = TypeVar("Part", bound=Callable[..., Any])
Choice = str | dict[str, Any]  # a name, or {"name": ..., **keyword arguments}

MISSING = "???"  # the config's value for an argument that has no default

# The package whose modules register the built-in parts of each kind.
_PACKAGES = {
    "model": "unpoolx.models",
    "decoder": "unpoolx.models.decoders",
    "data": "unpoolx.data.sets",
    "loss": "unpoolx.tasks.losses",
}
_PARTS: dict[str, dict[str, Any]] = {kind: {} for kind in _PACKAGES}


def register(kind: str, name: str) -> Callable[[Part], Part]:
    """A decorator that makes a "model", "decoder", "data" set or "loss" available as `name`.

    A name that is registered again gets the new part, as when a notebook's cell runs again.
    """
    check_choice("kind of part", kind, _PACKAGES)
    if not isinstance(name, str) or not name.strip(".") or "/" in name:
        raise UserError(f"A part's name must be text with no slash, not {name!r}.")

    def add(part: Part) -> Part:
        if not callable(part):
            raise UserError(f"Register a class or a function as {name}, not {part!r}.")
        old, new = _PARTS[kind].get(name, part), part
        if is_built_in(new) and not is_built_in(old):  # a user's part outlives a new built-in one
            old, new = new, old
        if _origin(old) != _origin(new):
            message = f"The {kind} {name} of {_origin(new)} replaces that of {_origin(old)}."
            warnings.warn(message, stacklevel=2)
        _PARTS[kind][name] = new
        return part

    return add


def is_built_in(part: object) -> bool:
    return str(getattr(part, "__module__", "")).startswith("unpoolx.")


def _origin(part: object) -> str:
    module = str(getattr(part, "__module__", "__main__"))
    return getattr(sys.modules.get(module), "__file__", None) or module


@functools.cache
def _load_built_in(kind: str) -> None:
    package = importlib.import_module(_PACKAGES[kind])
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        importlib.import_module(f"{package.__name__}.{found.name}")


def names(kind: str, built_in: bool = True) -> list[str]:
    """Without `built_in`, those of the built-in parts that are not imported yet are left out."""
    plugins.load()
    if built_in:
        _load_built_in(kind)
    return sorted(_PARTS[kind])


def lookup(kind: str, name: Choice) -> Any:
    """The part. Given arguments with the name, it comes with those filled in."""
    if isinstance(name, dict):
        given = dict(name)
        name = str(given.pop("name", None))
        part, given = lookup(kind, name), bind(kind, name, given)
        if not inspect.isclass(part):
            return functools.partial(part, **given)
        # A subclass, for what reads the class's attributes, that makes instances of `part` itself.
        return type(
            name, (part,), {"__new__": lambda _, *args, **more: part(*args, **more | given)}
        )
    if name not in (known := names(kind)):
        noun = "data set" if kind == "data" else kind
        raise UserError(f"{unknown_choice(noun, name, known)} {how_to_supply(kind)}")
    return _PARTS[kind][name]


def how_to_supply(kind: str) -> str:
    return (
        f'For your own, name the file that calls unpoolx.register("{kind}", ...) in '
        f"{plugins.VARIABLE}, or import it first."
    )


def keywords(kind: str, name: str) -> dict[str, Any]:
    """A part's keyword arguments and their defaults. `**` stands for any others that it takes."""
    part = lookup(kind, name)
    is_loss_itself = kind == "loss" and not inspect.isclass(part)
    # A decoder is first given the channels and the factor, and a loss the logits and the target.
    return keywords_of(part, skip=2 if kind == "decoder" or is_loss_itself else 0)


def keywords_of(function: Callable[..., Any], skip: int = 0) -> dict[str, Any]:
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return {
        "**" if each.kind == each.VAR_KEYWORD else each.name: each.default
        for each in parameters
        if each.kind != each.VAR_POSITIONAL
    }


def required(taken: Mapping[str, Any]) -> list[str]:
    return [key for key, value in taken.items() if value is inspect.Parameter.empty and key != "**"]


def plain_defaults(taken: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a config or a checkpoint can hold. One like `act=nn.ReLU` stays in the code."""
    return {key: value for key, value in taken.items() if _is_plain(value)}


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) in (str, int) and _is_plain(each) for key, each in value.items())
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return type(value) in (type(None), bool, int, float, str)


def bind(
    kind: str, name: str, given: Mapping[str, Any], offered: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """A part's keyword arguments: those `given`, and those `offered` that it asks for by name."""
    taken = keywords(kind, name)
    for key in () if "**" in taken else given:
        if not taken:
            raise UserError(f"{name} takes no arguments, and was given {key}.")
        if key not in taken and (owners := [e for e in names(kind) if key in keywords(kind, e)]):
            raise UserError(
                f"{name} has no argument '{key}'. It is for {', '.join(owners)}. Choose such a "
                f"{kind}, or leave out the key or the recipe that sets it."
            )
        check_choice(f"{name} argument", key, taken)
    arguments = {key: value for key, value in (offered or {}).items() if key in taken} | dict(given)
    for key in required(taken):
        if isinstance(value := arguments.get(key, MISSING), str) and value == MISSING:
            section = "task.loss" if kind == "loss" else kind
            raise UserError(f"{name} needs its argument {key}. Set {section}.{key}=.")
    return arguments
