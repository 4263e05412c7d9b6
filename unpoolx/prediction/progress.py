"""Progress bars over files, pages and frames."""

import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], unit: str, total: int | None) -> Iterable[Item]:
    """A log gets a line every half minute."""
    style: dict[str, Any] = {"mininterval": 0.2}
    if not sys.stderr.isatty():
        line = "{l_bar}{bar}{r_bar}\n"
        style = {"delay": 1, "mininterval": 30, "miniters": 1, "position": 0, "bar_format": line}
    return tqdm(items, total=total, leave=False, unit=unit, disable=total == 1, **style)
