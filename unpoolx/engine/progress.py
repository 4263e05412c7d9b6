"""Progress bars that stay out of the way in log files."""

import sys

from tqdm import tqdm

from unpoolx.engine.distributed import DistributedContext


def progress_bar(
    label: str, total: int, unit: str, world: DistributedContext, done: int = 0, delay: float = 5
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
        disable=not world.is_main,
    )
