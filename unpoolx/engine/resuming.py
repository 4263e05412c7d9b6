"""What may change when a run is resumed."""

from collections.abc import Iterator
from pathlib import Path

from unpoolx.checkpoints.old_runs import defaults
from unpoolx.data.roots import is_location
from unpoolx.engine.build import Config
from unpoolx.errors import UserError
from unpoolx.recipe_names import weights_name
from unpoolx.settings import flatten

# Keys, or whole sections, that say what the run is. The data may move, but not change.
FIXED = ("model", "decoder", "data", "task.name", "task.monitor", "optim.name")
SCHEDULE = (
    "schedule",
    "optim.lr",
    "trainer.max_steps",
    "trainer.max_epochs",
    "trainer.batch_size",
    "trainer.accumulate",
)
PLACES = ("run_dir", "resume", "recipe", "note")
START = ("first_stage", "init")  # over by the time that there is a checkpoint
OPERATION = (
    "trainer.max_minutes",
    "trainer.checkpoint_every",
    "trainer.log_every",
    "trainer.eval_batch_size",
    "trainer.device",
    "trainer.channels_last",
    "trainer.workers",
    "trainer.compile",
)


def _within(key: str, names: tuple[str, ...]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)


def _changes(saved: Config, config: Config) -> Iterator[tuple[str, str]]:
    before = defaults(saved) | dict(flatten(saved))
    for key, value in flatten(config):
        moved = (
            key == "model.pretrained" and Path(f"{before.get(key)}").name == Path(f"{value}").name
        )
        renamed = key == "init" and weights_name(f"{before.get(key)}") == weights_name(f"{value}")
        if before.get(key) != value and not (moved or renamed):
            yield key, f"{key} from {before.get(key)} to {value}"


def report_changes(saved: Config, config: Config) -> list[str]:
    """A line for each setting that differs from the checkpoint's. Refuses those that cannot."""
    lines = []
    for key, change in _changes(saved, config):
        if _within(key, FIXED) and not is_location(key):
            raise UserError(
                f"A resumed run cannot change {change}. Start a new run from its weights with "
                "init= in place of resume=."
            )
        if not _within(key, PLACES + START):
            effect = ": this changes the schedule from here on" if _within(key, SCHEDULE) else ""
            lines.append(f"Changed {change}{effect}.")
    return lines


def changes_to_result(saved: Config, config: Config) -> list[str]:
    """The differences that would make a run end otherwise than by rounding."""
    return [
        change
        for key, change in _changes(saved, config)
        if not (is_location(key) or _within(key, PLACES + OPERATION))
    ]
