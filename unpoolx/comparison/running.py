"""Trains and scores the runs of a comparison, but for those that are done."""

import json
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from omegaconf import DictConfig

from unpoolx import data, tasks
from unpoolx.comparison.plan import Plan, Variant, folder_of, run_config
from unpoolx.comparison.report import scores_file, write_report
from unpoolx.data.source import Source
from unpoolx.engine import run_folder
from unpoolx.engine.build import arguments, build_model, resolved
from unpoolx.engine.evaluation import Evaluator
from unpoolx.engine.logger import is_finished
from unpoolx.engine.settings import TrainerSettings
from unpoolx.engine.stopping import Stop
from unpoolx.engine.training import holding, train
from unpoolx.engine.world import World, join_world
from unpoolx.files import write_json
from unpoolx.settings import parse
from unpoolx.tasks.task import Task


def compare(
    config: DictConfig, plan: Plan, on_start: Callable[[], None] = lambda: None
) -> Stop | None:
    """Returns what stopped it, or None when the tables are written."""
    first = resolved(plan.variants[0].config)
    settings = parse(TrainerSettings, "trainer", first["trainer"])
    stop = Stop(settings.max_minutes)
    named = Path(config.run_dir).expanduser() if config.run_dir else None
    subject = "models" if plan.variants[0].model else first["model"]["name"]
    label = f"compare_{subject}_{first['data']['name']}"

    @cache
    def source_of(fold: int | None) -> Source:
        section = first["data"] | ({} if fold is None else {"fold": fold})
        return data.create(section["name"], **arguments(section))

    with join_world(settings.device) as world, holding(named, world, label) as home:
        source = source_of(plan.folds[0])
        split = config.split or ("test" if "test" in source.splits else "val")
        first_tasks = [_scoring_task(variant, source) for variant in plan.variants]
        Evaluator.of_trainer(first_tasks[0], settings, world).size(split)
        for variant, task in zip(plan.variants, first_tasks, strict=True):
            _refuse_early(variant, task)

        # Repeat by repeat, so that a comparison that is cut short has every row.
        runs = [(variant, *repeat) for repeat in plan.repeats() for variant in plan.variants]
        for run in runs:  # any refusal is to come before any training
            with holding(folder_of(home, *run), world):
                run_config(home, *run)
        for number, (variant, fold, seed) in enumerate(runs, 1):
            with holding(folder_of(home, variant, fold, seed), world) as folder:
                own = run_config(home, variant, fold, seed)
                done = world.on_main(partial(_is_scored, folder, split))
                print(f"\nRun {number} of {len(runs)}: {folder}{' is finished' if done else ''}")
                if done:
                    continue
                outcome = train(own, folder, world, stop, on_start)
                if not outcome.finished or stop.signalled():
                    print(f"Stopped, and saved. To go on, repeat this command with run_dir={home}")
                    return stop
                assert outcome.best
                task = _scoring_task(variant, source_of(fold))
                evaluator = Evaluator.of_trainer(task, settings, world)
                scores = evaluator.score_checkpoint(folder / run_folder.BEST, split)
                scores["step"] = outcome.best["step"]
                world.on_main(partial(write_json, scores_file(folder, split), scores))

        if world.is_main:  # alone, so that the times are those of one device
            print(f"\n{write_report(home, plan, first_tasks, split, World(world.device))}")
            print(f"Tables and pictures: {home}")
    return None


def _scoring_task(variant: Variant, source: Source) -> Task:
    section = resolved(variant.config)["task"]
    if "boundary_f1" in section:
        section["boundary_f1"] = True
    return tasks.create(section["name"], source, **arguments(section))


def _is_scored(folder: Path, split: str) -> bool:
    """Scores are stale if `train` has taken the run further since."""
    files = scores_file(folder, split), folder / run_folder.METRICS
    if not all(file.exists() for file in files):
        return False
    scores, metrics = (json.loads(file.read_text("utf-8")) for file in files)
    best = metrics["best"]["step"]
    return is_finished(metrics) and scores.get("step", best) == best


def _refuse_early(variant: Variant, task: Task) -> None:
    """A model or a decoder that cannot be built is to fail now, not after others have trained."""
    plain = resolved(variant.config)
    if "pretrained" in plain["model"]:
        plain["model"]["pretrained"] = False
    build_model(plain | {"decoder": variant.decoder}, task)
