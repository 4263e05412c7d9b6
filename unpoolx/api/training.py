"""`unpoolx.train`"""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf, open_dict

from unpoolx.api.calling import library_call
from unpoolx.api.config import LOSS_ARGUMENTS, compose, quote, recipe_of, typed_keys
from unpoolx.checks import check_choice
from unpoolx.data.roots import is_location
from unpoolx.engine import run_folder, run_pictures, training
from unpoolx.engine.build import resolved
from unpoolx.engine.distributed import join_world
from unpoolx.engine.interpolation import calls_resolver, escape, map_text
from unpoolx.engine.settings import TrainerSettings
from unpoolx.engine.stopping import Stop
from unpoolx.engine.training import Outcome
from unpoolx.errors import UserError
from unpoolx.files import write_json
from unpoolx.messages import log
from unpoolx.recipe_names import SHORT_FORMS, weights_name
from unpoolx.settings import parse
from unpoolx.tasks.task import Scores


@dataclass(frozen=True)
class Run:
    """What `train` returns. Until a run's first validation it has no scores and no best.pt."""

    folder: Path
    best: Path
    scores: Scores | None  # the best on validation
    finished: bool


def train(*, config_dir: str | os.PathLike[str] | None = None, **keys: Any) -> Run:
    """Train or resume a run. The keys are those of `unpoolx train`.

    A string picks a group's option or sets a key. A dict sets keys, and its "name" picks the
    option: `train(model="enet", data={"name": "folder", "root": "cracks"}, run_dir="runs/a")`.
    Ctrl-C and SIGTERM take their usual effect once the run is saved.
    """
    with library_call("train", keys, config_dir) as (config, overrides):
        outcome, stop = run_training(config, overrides)
    if not outcome.finished and outcome.evaluator.world.is_main:
        log.info(f"Stopped, and saved. To go on: unpoolx.train(resume={str(outcome.folder)!r})")
    stop.pass_on_signal()
    return Run(outcome.folder, outcome.folder / run_folder.BEST, outcome.best, outcome.finished)


def run_training(
    config: DictConfig, overrides: list[str], on_start: Callable[[], None] = lambda: None
) -> tuple[Outcome, Stop]:
    named = Path(str(config.run_dir)).expanduser() if config.run_dir else None
    if config.resume is not None:
        named = run_folder.find_run(str(config.resume))
    label = f"{config.model.name}_{config.data.name}"
    with (
        join_world(config.trainer.device) as world,
        training.holding(named, world, label) as folder,
    ):
        if config.resume is not None:  # again: the folder's last holder may have changed it
            config = compose("train", [*overrides, f"resume={quote(escape(str(folder)))}"])
        settle(config, typed_keys(overrides), recipe_of(overrides))
        stop = Stop(parse(TrainerSettings, "trainer", resolved(config)["trainer"]).max_minutes)
        world.on_main(lambda: run_pictures.require_room(folder))
        outcome = training.train(config, folder, world, stop, on_start)
        if outcome.finished and (folder / run_folder.BEST).exists():
            world.on_main(lambda: run_pictures.write(folder, outcome.evaluator))
        if outcome.finished and outcome.evaluator.task.source.generated:
            _test(outcome)
    return outcome, stop


def settle(config: DictConfig, typed: set[str], recipe: str | None) -> None:
    """Make `config` the one that a run stores."""
    if recipe:
        config.recipe = recipe
    _obey_the_user(config, typed)
    _gather_loss(config, "cross_entropy")
    _fix_resolvers(config)
    paths = [(config.data, str(key)) for key in config.data if is_location(str(key))]
    for section, key in [*paths, (config, "init"), (config.model, "pretrained")]:
        value = section.get(key)  # resume= may be given in another working folder
        if isinstance(value, str) and (path := Path(value).expanduser()).exists():
            section[key] = escape(str(path.absolute()))
    if config.init in SHORT_FORMS:
        config.init = weights_name(config.init)


def _gather_loss(config: DictConfig, inherited: Any) -> None:
    """Put the keys task.loss.KEY with the loss's name."""
    task = config.get("task") or {}
    loss = task.get("loss", inherited)
    if LOSS_ARGUMENTS in task:
        if isinstance(loss, ListConfig):
            raise UserError(
                "task.loss.KEY= is for a single loss. In a list, the arguments go with the name: "
                "'task.loss=[dice,{name:focal,gamma:1}]'."
            )
        with open_dict(config.task):
            named = loss if isinstance(loss, DictConfig) else {"name": loss}
            loss = config.task.loss = OmegaConf.merge({}, named, config.task.pop(LOSS_ARGUMENTS))
    if isinstance(config.get("first_stage"), DictConfig):
        _gather_loss(config.first_stage, loss)


def _obey_the_user(config: DictConfig, typed: set[str]) -> None:
    """What the user typed wins over a recipe's length in epochs, and over its first stage."""
    if "trainer.max_steps" in typed and "trainer.max_epochs" not in typed:
        config.trainer.max_epochs = None
        typed = typed | {"trainer.max_epochs"}
    stage, prefix = config.first_stage, "first_stage"
    while stage and prefix not in typed:
        if not isinstance(stage, DictConfig):
            raise UserError(f"{prefix} must hold changes to the config, not {stage!r}.")
        for section in stage:
            check_choice(f"section of {prefix}", section, list(map(str, config)))
        for key in typed:
            section, _, name = key.rpartition(".")
            changes = OmegaConf.select(stage, section) if section else None
            if isinstance(changes, DictConfig) and f"{prefix}.{key}" not in typed:
                with open_dict(changes):
                    changes.pop(name, None)
        stage, prefix = stage.get("first_stage"), f"{prefix}.first_stage"


def _fix_resolvers(section: Any) -> None:
    """Store the values of those that the user gave: none is run on what is stored."""
    raw: Any = OmegaConf.to_container(section)
    for key, value in raw.items() if isinstance(raw, dict) else enumerate(raw):
        if isinstance(value, dict | list):
            _fix_resolvers(section[key])
        elif isinstance(value, str) and calls_resolver(value):
            value = section[key]
            if OmegaConf.is_config(value):
                value = OmegaConf.to_container(value, resolve=True)
            section[key] = map_text(escape, value)


def _test(outcome: Outcome) -> None:
    """Score best.pt on generated test data. Real test sets are for eval, once, at the end."""
    evaluator, file = outcome.evaluator, outcome.folder / run_folder.METRICS
    if "test" in evaluator.task.source.splits:
        scores = evaluator.score_checkpoint(outcome.folder / run_folder.BEST, "test")
        log.info(evaluator.describe(scores))
        if evaluator.world.is_main:
            write_json(file, json.loads(file.read_text("utf-8")) | {"test": scores})
