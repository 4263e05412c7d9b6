"""Requests to stop early, which the loop honours between steps, once it has saved."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

IMPATIENCE_SECONDS = 1.0


class Stop:
    def __init__(self, max_minutes: float | None) -> None:
        self.signal: signal.Signals | None = None
        self._signalled_at = 0.0
        self._deadline = None if max_minutes is None else time.monotonic() + 60 * max_minutes

    def pass_on_signal(self) -> None:
        """Let the process's own handler act on the signal that was held back for saving."""
        if self.signal is not None:
            signal.raise_signal(self.signal)

    def signalled(self) -> bool:
        return self.signal is not None

    def out_of_time(self) -> bool:
        return self._deadline is not None and time.monotonic() >= self._deadline

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        in_main_thread = threading.current_thread() is threading.main_thread()
        kinds = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
        # None is a handler from outside Python, which could not be put back.
        previous = {
            kind: signal.signal(kind, self._note)
            for kind in kinds
            if signal.getsignal(kind) is not None
        }
        try:
            yield
        finally:
            for kind, handler in previous.items():
                signal.signal(kind, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.signal is None:
            self.signal, self._signalled_at = signal.Signals(number), time.monotonic()
        # Launchers pass a signal on, so one Ctrl-C may arrive twice; only a later one insists.
        elif number == signal.SIGINT and time.monotonic() > self._signalled_at + IMPATIENCE_SECONDS:
            raise KeyboardInterrupt
