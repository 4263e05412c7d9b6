"""Trains and scores the runs of a comparison, but for those that are done."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from omegaconf import DictConfig

from unpoolx import data, tasks
from unpoolx.comparison import records
from unpoolx.comparison.plan import Plan, Variant, folder_of, run_config
from unpoolx.comparison.records import RECORD, Record
from unpoolx.comparison.report import reports, write_report
from unpoolx.data.source import Source
from unpoolx.engine import checkpoint, run_folder
from unpoolx.engine.build import Config, arguments, build_model, place, resolved
from unpoolx.engine.evaluation import Evaluator
from unpoolx.engine.loop import Diverged
from unpoolx.engine.settings import TrainerSettings
from unpoolx.engine.stopping import Stop
from unpoolx.engine.training import holding, train
from unpoolx.engine.world import World, join_world
from unpoolx.errors import UserError
from unpoolx.files import write_json
from unpoolx.settings import parse
from unpoolx.tasks.task import Task


class Stopped(Exception):
    """A run was cut short, and is saved."""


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
        world.on_main(reports(home).require_replaceable)
        source = source_of(plan.folds[0])
        split = config.split or ("test" if "test" in source.splits else "val")
        first_tasks = [_scoring_task(variant, source) for variant in plan.variants]
        Evaluator.of_trainer(first_tasks[0], settings, world).size(split)
        for variant, task in zip(plan.variants, first_tasks, strict=True):
            _refuse_early(variant, task)
        for run in plan.possible_runs():  # any refusal is to come before any training
            with holding(folder_of(home, *run), world):
                run_config(home, *run)

        runner = Runner(home, world, settings, stop, on_start, source_of)
        try:
            plan, done = runner.run_all(plan, split, first_tasks[0].higher_is_better)
        except Stopped:
            print(f"Stopped, and saved. To go on, repeat this command with run_dir={home}")
            return stop
        if world.is_main:  # alone, so that the times are those of one device
            print(f"\n{write_report(home, plan, done, first_tasks, split, World(world.device))}")
            print(f"Tables and pictures: {home}")
    return None


@dataclass
class Runner:
    home: Path
    world: World
    settings: TrainerSettings
    stop: Stop
    on_start: Callable[[], None]
    source_of: Callable[[int | None], Source]

    def run_all(
        self, plan: Plan, split: str, higher_is_better: bool
    ) -> tuple[Plan, list[list[Record]]]:
        """The plan with the rates that were chosen, and the records of each variant's runs."""
        variants, repeats = list(plan.variants), plan.repeats()
        done: list[list[Record]] = [[] for _ in variants]
        for repeat in repeats:  # first, so that a comparison that is cut short has every row
            for row, variant in enumerate(variants):
                if plan.rates and variant.rate is None:
                    variant = variants[row] = self._search(plan, variant, higher_is_better)
                title = f"Run {sum(map(len, done)) + 1} of {len(variants) * len(repeats)}"
                done[row].append(self._finish(title, variant, *repeat, split))
        return replace(plan, variants=variants), done

    def _search(self, plan: Plan, variant: Variant, higher_is_better: bool) -> Variant:
        """The variant at the rate that validates best; of equals, the lowest."""
        tried = [
            (rate, self._finish("Search", *plan.trial(variant, rate)).validation)
            for rate in plan.rates
        ]
        scores = {rate: score for rate, score in tried if score is not None}
        if not scores:
            raise UserError(f"{variant.title} diverged at all learning_rates. Add a lower one.")
        best = (max if higher_is_better else min)(scores, key=scores.__getitem__)
        return replace(variant, rate=best, search=tried)

    def _finish(
        self, title: str, variant: Variant, fold: int | None, seed: int, split: str | None = None
    ) -> Record:
        """Do what the run still lacks. Without `split` it is a trial, which may diverge."""
        world = self.world
        with holding(folder_of(self.home, variant, fold, seed), world) as folder:
            own = run_config(self.home, variant, fold, seed)
            config = resolved(own)
            record = world.on_main(partial(_stored, folder, config, split))
            print(f"\n{title}: {folder}{' is finished' if record else ''}")
            if record is None:
                try:
                    if not train(own, folder, world, self.stop, self.on_start).finished:
                        raise Stopped
                    record = world.on_main(partial(records.summarise, folder, config))
                except Diverged:
                    if split:
                        raise
                    print("It diverged, so this rate is left out.")
                    record = Record(records.portable(config))
                world.on_main(partial(record.write, folder))
                if self.stop.signalled():
                    raise Stopped
            if split and world.on_main(partial(_wants_scoring, folder, record, split)):
                self._score(folder, record, _scoring_task(variant, self.source_of(fold)), split)
        return record

    def _score(self, folder: Path, record: Record, task: Task, split: str) -> None:
        model = checkpoint.load(folder / run_folder.BEST)
        place(model, self.world, self.settings.channels_last)
        evaluator = Evaluator.of_trainer(task, self.settings, self.world)
        scores, samples = evaluator.score_each(model, split)
        record.add(split, scores | {"step": record.best_step}, samples)

        def write() -> None:
            record.write(folder)
            if records.read_scores(folder, split) is None:
                write_json(records.scores_file(folder, split), record.scores[split])

        self.world.on_main(write)


def _stored(folder: Path, config: Config, split: str | None) -> Record | None:
    """The run's record, unless it is yet to be trained."""
    record = records.read(folder)
    if record is None or record.changes(config):  # of release 0.1, or taken further by `train`
        if not split or (scores := records.read_scores(folder, split)) is None:
            return None
        record = replace(records.summarise(folder, config), scores={split: scores})
        record.write(folder)
    if not split or split in record.scores or records.has_weights(folder):
        return record
    if record.scores:
        raise UserError(
            f"The weights of {folder} are gone, so it cannot be scored on {split}. Set "
            f"split={next(iter(record.scores))}, or delete its {RECORD} to train it again."
        )
    return None


def _wants_scoring(folder: Path, record: Record, split: str) -> bool:
    is_scored = split in record.tallies and records.read_scores(folder, split) is not None
    return not is_scored and records.has_weights(folder)


def _scoring_task(variant: Variant, source: Source) -> Task:
    section = resolved(variant.config)["task"]
    if "boundary_f1" in section:
        section["boundary_f1"] = True
    task = tasks.create(section["name"], source, **arguments(section))
    task.scores_images = True
    return task


def _refuse_early(variant: Variant, task: Task) -> None:
    """A model or a decoder that cannot be built is to fail now, not after others have trained."""
    plain = resolved(variant.config)
    if "pretrained" in plain["model"]:
        plain["model"]["pretrained"] = False
    build_model(plain | {"decoder": variant.decoder}, task)
