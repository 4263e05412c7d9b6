"""When a run has stopped improving."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class EarlyStopping:
    """The keys of the same names in ``configs/trainer``."""

    patience: int | None = None
    min_loss_drop: float | None = None
    min_steps: int | None = None

    def is_due(self, history: Sequence[dict[str, float]], best_step: int) -> bool:
        """`history` has an entry for each validation, and `best_step` had the best score."""
        if self.patience is None or not history or history[-1]["step"] < (self.min_steps or 0):
            return False
        if self.min_loss_drop is not None:
            best_step = _last_drop(history, self.min_loss_drop)
        return sum(entry["step"] > best_step for entry in history) >= self.patience


def _last_drop(history: Sequence[dict[str, float]], share: float) -> int:
    """Each drop is measured from the one before, so that small ones add up."""
    step, bar = 0, math.inf
    for entry in history:
        if (loss := entry["train_loss"]) < bar:
            step, bar = int(entry["step"]), loss - share * abs(loss)
    return step
