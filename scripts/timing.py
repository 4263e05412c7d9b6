"""How the benchmarks take times."""

import statistics
import time
from collections.abc import Callable, Mapping


def interleaved_times(
    calls: list[Callable[[], object]], least: int, seconds: float = 0
) -> list[list[float]]:
    """Each call's times, over at least `least` turns and `seconds` in all."""
    times: list[list[float]] = [[] for _ in calls]
    stop = time.perf_counter() + seconds
    while len(times[0]) < least or time.perf_counter() < stop:
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return times


def interleaved_medians(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median seconds of each call, after one to warm up.

    The calls take turns, so that a busy spell of the machine slows them all alike.
    """
    turns = interleaved_times(list(calls.values()), rounds + 1)
    return {name: statistics.median(times[1:]) for name, times in zip(calls, turns, strict=True)}
