"""The loggers of unpoolx's messages, which show without any setup. Results are printed."""

import logging
import sys
from functools import partial

from tqdm import tqdm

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
