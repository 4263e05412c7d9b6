"""Trains and scores the runs of a comparison, but for those that are done."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from unpoolx import registry
from unpoolx.comparison.report import scores_file, write_report
from unpoolx.engine import run_folder
from unpoolx.engine.build import Config, build_model, build_task, merged, require_seed, resolved
from unpoolx.engine.evaluation import Evaluator
from unpoolx.engine.interpolation import escape
from unpoolx.engine.logger import is_finished
from unpoolx.engine.resuming import changes_to_result, is_location
from unpoolx.engine.settings import TrainerSettings
from unpoolx.engine.stopping import Stop
from unpoolx.engine.training import holding, train
from unpoolx.engine.world import World, join_world
from unpoolx.errors import UserError
from unpoolx.files import write_json
from unpoolx.settings import parse
from unpoolx.tasks.task import Task

MAX_SEEDS = 100


def compare(config: DictConfig, on_start: Callable[[], None] = lambda: None) -> Stop | None:
    """Returns what stopped it, or None when the tables are written."""
    scoring = resolved(config)
    decoders = {_name(each): _decoder(each) for each in _distinct(scoring, "decoders")}
    seeds = _distinct(scoring, "seeds")
    settings = parse(TrainerSettings, "trainer", scoring["trainer"])
    stop = Stop(settings.max_minutes)
    named = Path(config.run_dir).expanduser() if config.run_dir else None
    label = f"compare_{config.model.name}_{config.data.name}"

    with join_world(settings.device) as world, holding(named, world, label) as home:
        if "boundary_f1" in scoring["task"]:
            scoring["task"]["boundary_f1"] = True
        task = build_task(scoring)
        split = config.split or ("test" if "test" in task.source.splits else "val")
        evaluator = Evaluator.of_trainer(task, settings, world)
        evaluator.size(split)
        _refuse_early(config, task, list(decoders.values()), seeds)

        runs = {name: [home / name / f"seed_{seed}" for seed in seeds] for name in decoders}
        # Seed by seed, so that a comparison that is cut short has every decoder.
        plan = {
            runs[name][k]: partial(_run_config, config, decoder, seed, runs[name][k])
            for k, seed in enumerate(seeds)
            for name, decoder in decoders.items()
        }
        for folder, run_config in plan.items():  # any refusal is to come before any training
            with holding(folder, world):
                run_config()
        for number, (folder, run_config) in enumerate(plan.items(), 1):
            with holding(folder, world):
                own = run_config()
                done = world.on_main(partial(_is_scored, folder, split))
                print(f"\nRun {number} of {len(plan)}: {folder}{' is finished' if done else ''}")
                if done:
                    continue
                outcome = train(own, folder, world, stop, on_start)
                if not outcome.finished or stop.signalled():
                    print(f"Stopped, and saved. To go on, repeat this command with run_dir={home}")
                    return stop
                assert outcome.best
                scores = evaluator.score_checkpoint(folder / run_folder.BEST, split)
                scores["step"] = outcome.best["step"]
                world.on_main(partial(write_json, scores_file(folder, split), scores))

        if world.is_main:  # alone, so that the times are those of one device
            print(f"\n{write_report(home, runs, scoring, task, split, World(world.device))}")
            print(f"Tables and pictures: {home}")
    return None


def _is_scored(folder: Path, split: str) -> bool:
    """Scores are stale if `train` has taken the run further since."""
    files = scores_file(folder, split), folder / run_folder.METRICS
    if not all(file.exists() for file in files):
        return False
    scores, metrics = (json.loads(file.read_text("utf-8")) for file in files)
    best = metrics["best"]["step"]
    return is_finished(metrics) and scores.get("step", best) == best


def _name(choice: Any) -> str:
    return str(choice.get("name") if isinstance(choice, dict) else choice)


def _decoder(choice: Any) -> Config:
    """The section that `decoder=` would give, with any arguments that came with the name."""
    name, given = _name(choice), choice if isinstance(choice, dict) else {}
    if not registry.is_built_in(registry.lookup("decoder", name)):
        given = registry.plain_defaults(registry.keywords("decoder", name)) | given
    return {"name": name} | given


def _distinct(config: Config, key: str) -> list:
    values = config[key] if isinstance(config[key], list) else [config[key]]
    if not 0 < len(values) <= MAX_SEEDS or len(set(map(_name, values))) < len(values):
        raise UserError(f"{key} must list 1 to {MAX_SEEDS} different values, not {config[key]}.")
    return values


def _refuse_early(config: DictConfig, task: Task, decoders: list[Config], seeds: list[int]) -> None:
    """A decoder that the model cannot use is to fail now, not after the others have trained."""
    plain = resolved(config)
    if "pretrained" in plain["model"]:
        plain["model"]["pretrained"] = False
    for seed in seeds:
        require_seed(seed)
    for decoder in decoders:
        build_model(plain | {"decoder": decoder}, task)


def _run_config(config: DictConfig, decoder: Config, seed: int, folder: Path) -> DictConfig:
    started = (folder / run_folder.CONFIG).exists()
    where = {"run_dir": None, "resume" if started else "run_dir": escape(str(folder))}
    own = merged(config, {"seed": seed} | where)
    OmegaConf.set_struct(own, False)
    own.decoder = decoder
    for key in ("decoders", "seeds", "split", "show_inputs"):
        del own[key]
    if started and (changes := _changes(resolved(run_folder.read_config(folder)), resolved(own))):
        raise UserError(
            f"{folder} was trained with other settings, so it cannot be compared with new runs: "
            f"this command changes {changes[0]}. Repeat its settings, or name another run_dir."
        )
    return own


def _changes(saved: Config, config: Config) -> list[str]:
    """Data may have moved, but while the old folder is there, a new one may hold other images."""
    changes = changes_to_result(saved, config)
    for key, old in saved["data"].items():
        new = config["data"].get(key)
        is_there = is_location(key) and old and Path(old).exists()
        if is_there and Path(old).resolve() != Path(new or "").resolve():
            changes.append(f"data.{key} from {old} to {new}")
    return changes
