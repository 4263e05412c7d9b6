"""How far a run has come, and its record in TensorBoard and metrics.json."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unpoolx.engine.early_stopping import EarlyStopping
from unpoolx.engine.events import EventLog
from unpoolx.engine.run_folder import METRICS
from unpoolx.files import write_json
from unpoolx.tasks.task import Scores, Tensors


@dataclass
class Progress:
    """With the weights and the optimiser, all that a resumed run needs."""

    step: int = 0
    samples: int = 0  # the position in the stream of training samples
    epoch_size: int | None = None  # of that stream
    seconds: float = 0.0
    loss_sum: float = 0.0  # since the last validation
    history: list[dict[str, float]] = field(default_factory=list)  # one entry a validation
    best: Scores | None = None

    @property
    def validated_step(self) -> int:
        return int(self.history[-1]["step"]) if self.history else 0

    def has_stalled(self, rule: EarlyStopping) -> bool:
        return self.best is not None and rule.is_due(self.history, self.best["step"])


def curve_values(scores: Scores) -> dict[str, float]:
    return {name: value for name, value in scores.items() if isinstance(value, float)}


def is_finished(metrics: dict[str, Any]) -> bool:
    """Of the content of metrics.json."""
    return metrics["step"] >= metrics["max_steps"] or metrics.get("stopped_early", False)


@dataclass
class Logger:
    """Writes on the main rank only, and makes no file before it has something to log."""

    folder: Path
    progress: Progress
    steps: int
    monitor: str
    is_main: bool
    stopping: EarlyStopping

    def __post_init__(self) -> None:
        self.first_step = self.progress.step + 1

    @functools.cached_property
    def board(self) -> EventLog | None:
        return EventLog(self.folder, self.first_step) if self.is_main else None

    def scalars(self, group: str, values: dict[str, float]) -> None:
        if self.board:
            for name, value in values.items():
                self.board.scalar(f"{group}/{name}", value, self.progress.step)

    def validation(self, scores: Scores, pictures: Tensors) -> None:
        self.scalars("val", curve_values(scores))
        for score in ("iou", "dice"):
            per_class = {each["name"]: each.get(score) for each in scores.get("classes", ())}
            self.scalars(f"val_{score}", curve_values(per_class))
        if self.board:
            for name, picture in pictures.items():
                self.board.image(f"val/{name}", picture, self.progress.step)

    def save(self) -> None:
        progress = self.progress
        metrics = {
            "step": progress.step,
            "max_steps": self.steps,
            "stopped_early": progress.step < self.steps and progress.has_stalled(self.stopping),
            "seconds": round(progress.seconds, 1),
            "monitor": self.monitor,
            "best": progress.best,
            "history": progress.history,
        }
        write_json(self.folder / METRICS, metrics)
