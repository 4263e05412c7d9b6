"""Checks of a user's plain values, for models, data sets, tasks and commands alike."""

import math
from collections.abc import Collection

from unpoolx.errors import UserError, unknown_choice
from unpoolx.limits import MAX_BANDS, MAX_CLASSES, MAX_SIDE, limit


def check_whole(key: str, value: object, least: int, most: int | None = None) -> None:
    """Without `most`, the key must be in the table of limits."""
    most = limit(key) if most is None else most
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise UserError(f"{key} must be a whole number from {least} to {most}, not {value!r}.")


def check_count(key: str, value: object, most: int | None = None) -> None:
    check_whole(key, value, 1, most)


def check_amount(key: str, value: object, most: float = 1e6) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most:
        raise UserError(f"{key} must be a number from 0 to {most:g}, not {value!r}.")


def check_number(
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


def check_size(key: str, size: object) -> None:
    if size is not None and not (
        isinstance(size, list | tuple)
        and len(size) == 2
        and all(type(side) is int and 0 < side <= MAX_SIDE for side in size)
    ):
        raise UserError(f"{key} must be [height,width], each from 1 to {MAX_SIDE}, not {size!r}.")


def check_flag(key: str, value: object) -> None:
    if not isinstance(value, bool):
        raise UserError(f"{key} must be true or false, not {value!r}.")


def check_choice(key: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise unknown_choice(key, value, choices)


def check_classes(num_classes: object) -> None:
    check_count("num_classes", num_classes, MAX_CLASSES)


def check_bands(in_channels: object) -> None:
    check_count("in_channels", in_channels, MAX_BANDS)


def check_dropout(dropout: object) -> None:
    if not isinstance(dropout, int | float) or not 0 <= dropout < 1:
        raise UserError(f"dropout is the share dropped, at least 0 and below 1, not {dropout!r}.")
