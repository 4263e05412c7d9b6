"""Checks that turn a section of the config into a typed object, or name the key that is wrong."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, TypeVar, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unpoolx.checks import check_choice
from unpoolx.errors import UserError
from unpoolx.limits import MAX_SIDE

Settings = TypeVar("Settings")


def parse(kind: type[Settings], section: str, values: Mapping[str, Any]) -> Settings:
    """An instance of the dataclass `kind`, with each value converted to its field's type."""
    fields = [field.name for field in dataclasses.fields(cast(Any, kind))]
    for key in values:
        check_choice(f"{section} key", key, fields)
    typed = OmegaConf.structured(kind)
    for key, value in values.items():
        try:
            typed[key] = value
        except OmegaConfBaseException as error:
            reason = str(error).splitlines()[0]
            raise UserError(f"{section}.{key} cannot be {value!r}: {reason}.") from error
    return cast(Settings, OmegaConf.to_object(typed))


def require(
    key: str,
    value: object,
    at_least: float = -math.inf,
    above: float = -math.inf,
    below: float = math.inf,
) -> None:
    """Refuse a value that is not a number within the bounds. None, for "unset", passes."""
    if value is None:
        return
    if isinstance(value, bool) or not (
        isinstance(value, int | float) and value >= at_least and above < value < below
    ):
        bounds = {"at least": at_least, "above": above, "below": below}
        wanted = " and ".join(f"{word} {n:g}" for word, n in bounds.items() if math.isfinite(n))
        raise UserError(f"{key} must be a number {wanted}, not {value!r}.")


def require_size(key: str, size: object) -> None:
    if size is not None and not (
        isinstance(size, list | tuple)
        and len(size) == 2
        and all(type(side) is int and 0 < side <= MAX_SIDE for side in size)
    ):
        raise UserError(f"{key} must be [height,width], each from 1 to {MAX_SIDE}, not {size!r}.")
