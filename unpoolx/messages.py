"""unpoolx's messages and progress bars, which show without any setup. Results are printed."""

import logging
import sys
from collections.abc import Iterable
from functools import partial
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

log = logging.getLogger("unpoolx")  # to stdout
stderr_log = logging.getLogger("unpoolx.stderr")
terminal_bar = partial(tqdm, leave=False, disable=None, delay=1)  # for a long wait; not in a log


class _Console(logging.Handler):
    """Looks up the stream for each message, as ranks, notebooks and tests redirect it."""

    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr if record.name == stderr_log.name else sys.stdout
        if sys.stderr.isatty():
            tqdm.write(self.format(record), stream)  # above the progress bars
        else:  # tqdm would redraw each bar, also one that it has not yet shown
            print(self.format(record), file=stream)
        stream.flush()


log.addHandler(_Console())
log.propagate = False  # or a program that logs to the console would show each message twice
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


def progress(items: Iterable[Item], unit: str, total: int | None) -> Iterable[Item]:
    """Over files, pages or frames. A log gets a line every half minute."""
    style: dict[str, Any] = {"mininterval": 0.2}
    if not sys.stderr.isatty():
        line = "{l_bar}{bar}{r_bar}\n"
        style = {"delay": 1, "mininterval": 30, "miniters": 1, "position": 0, "bar_format": line}
    return tqdm(items, total=total, leave=False, unit=unit, disable=total == 1, **style)


def progress_bar(
    label: str, total: int, unit: str, shown: bool, done: int = 0, delay: float = 5
) -> tqdm:
    """A bar that lines are written above needs no `delay`, or tqdm may leave it behind."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=unit,
        leave=False,
        delay=min(interval, delay),
        mininterval=interval,
        maxinterval=60,
        dynamic_ncols=True,
        disable=not shown,
    )
