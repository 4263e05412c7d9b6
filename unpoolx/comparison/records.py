"""One small file for each finished run, which stands for it even when its weights are gone."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unpoolx.data.roots import is_location
from unpoolx.engine.build import Config
from unpoolx.engine.logger import is_finished
from unpoolx.engine.resuming import changes_to_result
from unpoolx.engine.run_folder import BEST, FIRST_STAGE, METRICS
from unpoolx.errors import UserError
from unpoolx.files import write_text
from unpoolx.tasks.task import Scores, Tensors

RECORD = "record.json"

Tallies = dict[str, list[Any]]  # each has an entry for each image


@dataclass
class Record:
    config: Config
    validation: float | None = None  # the best score there; None if the run diverged
    best_step: int = 0
    steps: int = 0  # of all stages, as the seconds are
    seconds: float = 0.0
    curve: list[tuple[int, float]] = field(default_factory=list)
    scores: dict[str, Scores] = field(default_factory=dict)  # by split
    tallies: dict[str, Tallies] = field(default_factory=dict)  # likewise
    data: dict[str, str] = field(default_factory=dict)  # digests of the splits that it learnt from
    scored_on: dict[str, str] = field(default_factory=dict)  # and of those that it was scored on

    def changes(self, config: Config) -> list[str]:
        return changes_to_result(self.config, portable(config))

    def add(self, split: str, scores: Scores, samples: list[Tensors], digest: str) -> None:
        """From what `Evaluator.score_each` returned, and the split's digest."""
        self.scores[split], self.scored_on[split] = scores, digest
        self.tallies[split] = {
            name: [_short(sample[name].tolist()) for sample in samples] for name in samples[0]
        }

    def write(self, folder: Path) -> None:
        lines = (
            f'"{key}": {json.dumps(value, separators=(",", ":"))}'
            for key, value in vars(self).items()
        )
        write_text(folder / RECORD, "{\n" + ",\n".join(lines) + "\n}\n")


def _short(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    return None if math.isnan(value) else float(f"{value:.6g}")


def portable(value: Any, key: str = "") -> Any:
    """A config without the paths of this machine."""
    if isinstance(value, dict):
        return {name: portable(each, str(name)) for name, each in value.items()}
    if is_location(key) or key in ("run_dir", "resume"):
        return None
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def read(folder: Path) -> Record | None:
    if not (file := folder / RECORD).exists():
        return None
    try:
        record = Record(**_read(file))
        record.changes(record.config)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise UserError(
            f"{file} is not a run's record ({error}). Restore it, or delete it to have it made "
            "again, which trains the run again if its weights are gone."
        ) from error
    return record


def summarise(folder: Path, config: Config) -> Record:
    """The record of a run that has finished training, as yet without scores."""
    every = stages(folder)
    best, monitor = every[-1]["best"], every[-1]["monitor"]
    steps, seconds = (sum(stage[key] for stage in every) for key in ("step", "seconds"))
    curve = [(entry["step"], entry[monitor]) for entry in every[-1]["history"]]
    record = Record(portable(config), best[monitor], best["step"], steps, seconds, curve)
    if (earlier := read(folder)) and not earlier.changes(config):
        record.validation = earlier.validation  # a search's winner, trained again, stays the winner
    return record


def stages(folder: Path) -> list[dict[str, Any]]:
    """The metrics of each stage of a finished run, in order."""
    if not (folder / METRICS).exists():
        return []
    return [*stages(folder / FIRST_STAGE), _read(folder / METRICS)]


def has_weights(folder: Path) -> bool:
    """Those of a finished run."""
    is_there = (folder / BEST).exists() and (folder / METRICS).exists()
    return is_there and is_finished(_read(folder / METRICS))


def scores_file(folder: Path, split: str) -> Path:
    return folder / f"{split}_scores.json"


def read_scores(folder: Path, split: str) -> Scores | None:
    """Those in the run's file of scores, unless `train` has taken the run further since."""
    files = scores_file(folder, split), folder / METRICS
    if not all(file.exists() for file in files):
        return None
    scores, metrics = map(_read, files)
    is_current = is_finished(metrics) and scores.get("step") in (None, metrics["best"]["step"])
    return scores if is_current else None


def _read(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes())
