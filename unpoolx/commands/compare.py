"""unpoolx compare"""

import sys
from functools import partial
from pathlib import Path

import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, ListConfig, OmegaConf

from unpoolx.commands.train import settle
from unpoolx.comparison.report import scores_file, write_report
from unpoolx.engine import run_folder
from unpoolx.engine.build import Config, build_model, build_task, merged, require_seed, resolved
from unpoolx.engine.evaluation import Evaluator
from unpoolx.engine.resuming import changes_to_result, is_location
from unpoolx.engine.settings import TrainerSettings
from unpoolx.engine.stopping import Stop
from unpoolx.engine.training import train
from unpoolx.engine.world import World, join_world
from unpoolx.errors import UserError
from unpoolx.files import write_json
from unpoolx.settings import escape, parse
from unpoolx.tasks.task import Task

MAX_SEEDS = 100
DEMO_WIDTH = 0.25


def run(config: DictConfig) -> None:
    typed = settle(config)
    for key, instead in {"decoder": "decoders=", "seed": "seeds=", "resume": "run_dir="}.items():
        if key in typed:
            raise UserError(f"compare takes {instead} in place of {key}=.")
    _narrow_demo(config, typed)
    decoders, seeds = _distinct(config, "decoders"), _distinct(config, "seeds")
    settings = parse(TrainerSettings, "trainer", config.trainer)
    stop = Stop(settings.max_minutes)

    with join_world(settings.device) as world:
        scoring = resolved(config)
        if "boundary_f1" in scoring["task"]:
            scoring["task"]["boundary_f1"] = True
        task = build_task(scoring)
        split = config.split or ("test" if "test" in task.source.splits else "val")
        evaluator = Evaluator.of_trainer(task, settings, world)
        evaluator.size(split)
        _refuse_early(config, task, decoders, seeds)

        label = f"compare_{config.model.name}_{config.data.name}"
        named = config.run_dir and Path(config.run_dir).expanduser()
        home = world.on_main(lambda: named or run_folder.fresh_folder(label))
        runs = {name: [home / name / f"seed_{seed}" for seed in seeds] for name in decoders}
        # Seed by seed, so that a comparison that is cut short has every decoder.
        plan = [
            (runs[name][k], _run_config(config, name, seed, runs[name][k]))
            for k, seed in enumerate(seeds)
            for name in decoders
        ]
        for number, (folder, run_config) in enumerate(plan, 1):
            scored = world.on_main(scores_file(folder, split).exists)
            print(f"\nRun {number} of {len(plan)}: {folder}{' is finished' if scored else ''}")
            if scored:
                continue
            if not train(run_config, world, stop).finished or stop.signalled():
                print(f"Stopped, and saved. To go on, repeat this command with run_dir={home}")
                sys.exit(128 + stop.signal if stop.signal else 0)
            scores = evaluator.score_checkpoint(folder / run_folder.BEST, split)
            world.on_main(partial(write_json, scores_file(folder, split), scores))

        if world.is_main:  # alone, so that the times are those of one device
            print(f"\n{write_report(home, runs, scoring, task, split, World(world.device))}")
            print(f"Tables and pictures: {home}")


def _narrow_demo(config: DictConfig, typed: set[str]) -> None:
    """A demo is sized for one run of a few minutes, and a comparison has many."""
    is_demo = config.data.name == "scenes" and not HydraConfig.get().runtime.choices["experiment"]
    if is_demo and "model.width" not in typed and config.model.get("width", 0) > DEMO_WIDTH:
        print(
            f"To finish in minutes, these runs on generated scenes have model.width={DEMO_WIDTH}. "
            f"For the full network, add model.width={config.model.width}."
        )
        config.model.width = DEMO_WIDTH


def _distinct(config: DictConfig, key: str) -> list:
    values = list(config[key]) if isinstance(config[key], ListConfig) else [config[key]]
    if not 0 < len(values) <= MAX_SEEDS or len(set(map(str, values))) < len(values):
        raise UserError(f"{key} must list 1 to {MAX_SEEDS} different values, not {config[key]}.")
    return values


def _refuse_early(config: DictConfig, task: Task, decoders: list[str], seeds: list[int]) -> None:
    """A decoder that the model cannot use is to fail now, not after the others have trained."""
    plain = resolved(config)
    plain["model"].pop("pretrained", None)
    for seed in seeds:
        require_seed(seed)
    for name in decoders:
        with torch.device("meta"):
            build_model(plain | {"decoder": {"name": name}}, task)


def _run_config(config: DictConfig, decoder: str, seed: int, folder: Path) -> DictConfig:
    started = (folder / run_folder.CONFIG).exists()
    where = {"run_dir": None, "resume" if started else "run_dir": escape(str(folder))}
    own = merged(config, {"decoder": {"name": decoder}, "seed": seed} | where)
    OmegaConf.set_struct(own, False)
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
