"""The error for a user's mistake, as opposed to a fault in unpoolx."""

import difflib
import importlib
from collections.abc import Iterable
from typing import Any


class UserError(ValueError):
    """Names the cause and the fix. Commands print it without a traceback."""


def unknown_choice(kind: str, given: object, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, with the nearest one if any is close."""
    names = sorted(choices)
    close = difflib.get_close_matches(str(given), names, n=1)
    guess = f" Did you mean '{close[0]}'?" if close else ""
    return UserError(f"Unknown {kind} '{given}'.{guess} Choose from: {', '.join(names)}.")


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """An optional package. `purpose` starts the error, as in "Reading a video"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"{purpose} needs the package {module} ({error}). Install it with "
            f"`pip install {module}` (the extra unpoolx[{extra}])."
        ) from error
