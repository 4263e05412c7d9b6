"""Progress bars, and messages that do not tear them."""

import sys
from collections.abc import Iterable
from typing import TextIO, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], unit: str, total: int | None) -> Iterable[Item]:
    """A log gets a line every half minute."""
    delay, interval = (0, 0.2) if sys.stderr.isatty() else (1, 30)
    return tqdm(
        items,
        total=total,
        leave=False,
        unit=unit,
        delay=delay,
        mininterval=interval,
        disable=total == 1,
    )


def say(text: str, stream: TextIO) -> None:
    if sys.stderr.isatty():
        tqdm.write(text, stream)
    else:  # tqdm would redraw each bar, also one that it has not yet shown
        print(text, file=stream)
