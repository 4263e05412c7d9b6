"""Checks of a user's plain values, for models, data sets, tasks and commands alike."""

import inspect
from collections.abc import Callable, Collection, Iterable

from unpoolx.errors import UserError, unknown_choice
from unpoolx.limits import limit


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


def check_flag(key: str, value: object) -> None:
    if not isinstance(value, bool):
        raise UserError(f"{key} must be true or false, not {value!r}.")


def check_choice(key: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise unknown_choice(key, value, choices)


def check_keywords(
    kind: str, given: Iterable[str], function: Callable[..., object], skip: int = 0
) -> None:
    """Refuse a name that `function` does not take after its first `skip` arguments."""
    names = list(inspect.signature(function).parameters)[skip:]
    for name in given:
        check_choice(kind, name, names)
