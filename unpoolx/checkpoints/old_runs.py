"""What run folders and comparisons of earlier releases lack, so that they can go on."""

from pathlib import Path

from unpoolx import registry, tasks
from unpoolx.checkpoints import checkpoint
from unpoolx.data.augment import Augmentation
from unpoolx.engine.build import Config
from unpoolx.engine.interpolation import map_text
from unpoolx.engine.optimiser import OptimiserSettings
from unpoolx.engine.schedule import Schedule
from unpoolx.engine.settings import TrainerSettings
from unpoolx.settings import flatten


def defaults(config: Config) -> Config:
    """By dotted key, the value in code: what a run has for a key that came after its release."""
    parts = {kind: registry.lookup(kind, config[kind]["name"]) for kind in ("model", "data")}
    parts |= {"trainer": TrainerSettings, "optim": OptimiserSettings, "schedule": Schedule}
    parts["task"] = tasks.lookup(config["task"]["name"])
    parts["augment"] = parts["task.augment"] = Augmentation
    found = {
        key: registry.plain_defaults(registry.keywords_of(each)) for key, each in parts.items()
    }
    return dict(flatten(map_text(str, found)))  # tuples become lists


def earlier_data(home: Path, section: Config, fold: int | None) -> Config | None:
    """A table of format 1 goes on with its runs' own splits. These are their data's arguments."""
    runs = f"*/**/{'' if fold is None else f'fold_{fold}/'}seed_*/*.pt"
    if section["name"] != "folder" or not (file := min(home.glob(runs), default=None)):
        return None
    stored = checkpoint.read(file)["data"]
    if stored["name"] != "folder" or "lists" in stored["arguments"]["run"]:  # only format 2 has it
        return None
    return stored["arguments"] | {"root": section["root"]}
