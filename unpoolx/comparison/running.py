"""Trains and scores the runs of a comparison, but for those that are done."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from omegaconf import DictConfig

from unpoolx import data, tasks
from unpoolx.checkpoints import checkpoint
from unpoolx.checkpoints.held_out import (
    History,
    leave_out_trained,
    stored_history,
    with_training_on,
)
from unpoolx.checkpoints.old_runs import earlier_data
from unpoolx.comparison import records
from unpoolx.comparison.plan import Plan, Variant, folder_of, run_config
from unpoolx.comparison.records import RECORD, Record
from unpoolx.comparison.report import reports, write_report
from unpoolx.comparison.same_data import LEARNT_FROM, Contents, weights_digest
from unpoolx.data.source import Source
from unpoolx.engine import by_case, run_folder
from unpoolx.engine.build import Config, arguments, build_model, place, resolved
from unpoolx.engine.distributed import DistributedContext, join_world
from unpoolx.engine.evaluation import Evaluator
from unpoolx.engine.loop import Diverged
from unpoolx.engine.settings import TrainerSettings
from unpoolx.engine.stopping import Stop
from unpoolx.engine.training import holding, train
from unpoolx.errors import UserError
from unpoolx.files import write_json
from unpoolx.messages import log
from unpoolx.settings import parse
from unpoolx.tasks.segmentation import Segmentation
from unpoolx.tasks.task import Task


class Stopped(Exception):
    """A run was cut short, and is saved."""


def compare(
    config: DictConfig, plan: Plan, on_start: Callable[[], None] = lambda: None
) -> Stop | None:
    """Returns what stopped it, or None when the tables are written."""
    first = resolved(plan.variants[0].config)
    settings = parse(TrainerSettings, "trainer", first["trainer"])
    named = Path(config.run_dir).expanduser() if config.run_dir else None
    subject = "models" if plan.variants[0].model else first["model"]["name"]
    label = f"compare_{subject}_{first['data']['name']}"

    with join_world(settings.device) as world, holding(named, world, label) as home:
        world.on_main(reports(home).require_replaceable)
        runner = Runner(home, plan, world, on_start)
        for variant, task in zip(plan.variants, runner.tasks, strict=True):
            _refuse_early(variant, task)
        for run in plan.possible_runs():  # any refusal is to come before any training
            with holding(folder_of(home, *run), world):
                runner.checked_config(*run)

        try:
            plan, done = runner.run_all()
        except Stopped:
            log.info(f"Stopped, and saved. To go on, repeat this command with run_dir={home}")
            return runner.stop
        _require_same_images(plan, done, runner.split)
        if world.is_main:  # alone, so that the times are those of one device
            alone = DistributedContext(world.device)
            log.info(f"\n{write_report(home, plan, done, runner.tasks, runner.split, alone)}")
            log.info(f"Tables and pictures: {home}")
    return None


class Runner:
    """Opens the data of every fold, and settles which images all the runs are scored on."""

    def __init__(
        self,
        home: Path,
        plan: Plan,
        world: DistributedContext,
        on_start: Callable[[], None] = lambda: None,
    ) -> None:
        self.home, self.plan, self.world, self.on_start = home, plan, world, on_start
        first = resolved(plan.variants[0].config)
        self.settings = parse(TrainerSettings, "trainer", first["trainer"])
        self.stop = Stop(self.settings.max_minutes)
        self.earlier = {fold: earlier_data(home, first["data"], fold) for fold in plan.folds}
        folds = [_open_fold(first["data"], fold, self.earlier[fold]) for fold in plan.folds]
        start = checkpoint.read(first["init"]) if first["init"] else None
        init = weights_digest(start) if start else ""
        self.contents = {k: Contents(fold, init) for k, fold in zip(plan.folds, folds, strict=True)}
        self.split: str = first["split"] or ("test" if "test" in folds[0].splits else "val")
        self.tasks = [_scoring_task(variant, folds[0]) for variant in plan.variants]
        Evaluator.of_trainer(self.tasks[0], self.settings, world).size(self.split)
        _hold_out(folds, self.split, stored_history(start) if start else [])
        for contents in self.contents.values():  # now, so that a change from here on shows
            for split in (*LEARNT_FROM, self.split):
                contents.digest(split)

    def run_all(self) -> tuple[Plan, list[list[Record]]]:
        """The plan with the rates that were chosen, and the records of each variant's runs."""
        variants, repeats = list(self.plan.variants), self.plan.repeats()
        done: list[list[Record]] = [[] for _ in variants]
        for repeat in repeats:  # first, so that a comparison that is cut short has every row
            for row, variant in enumerate(variants):
                if self.plan.rates and variant.rate is None:
                    variant = variants[row] = self.at_best_rate(variant)
                title = f"Run {sum(map(len, done)) + 1} of {len(variants) * len(repeats)}"
                done[row].append(self.finish(title, variant, *repeat, scored=True))
        return replace(self.plan, variants=variants), done

    def at_best_rate(self, variant: Variant) -> Variant:
        """The variant at the rate that validates best; of equals, the lowest."""
        tried = [
            (rate, self.finish("Search", *self.plan.trial(variant, rate), scored=False).validation)
            for rate in self.plan.rates
        ]
        scores = {rate: score for rate, score in tried if score is not None}
        if not scores:
            raise UserError(f"{variant.title} diverged at all learning_rates. Add a lower one.")
        best = (max if self.tasks[0].higher_is_better else min)(scores, key=scores.__getitem__)
        return replace(variant, rate=best, search=tried)

    def checked_config(self, variant: Variant, fold: int | None, seed: int) -> DictConfig:
        """Refuses a run that was begun with other settings, or on other data."""
        config = run_config(self.home, variant, fold, seed)
        folder, contents = folder_of(self.home, variant, fold, seed), self.contents[fold]
        contents.require_same(folder)
        _require_current_scores(folder, contents, self.split)
        return config

    def finish(
        self, title: str, variant: Variant, fold: int | None, seed: int, scored: bool
    ) -> Record:
        """Do what the run still lacks. Unless it is scored it is a trial, which may diverge."""
        world, contents, split = self.world, self.contents[fold], self.split if scored else None
        with holding(folder_of(self.home, variant, fold, seed), world) as folder:
            own = self.checked_config(variant, fold, seed)
            config = resolved(own)
            record = world.on_main(partial(_stored, folder, config, split))
            if split:  # again: a run that had only its file of scores has a record now
                _require_current_scores(folder, contents, split)
            log.info(f"\n{title}: {folder}{' is finished' if record else ''}")
            if record is None:
                try:
                    self._train(own, folder, fold)
                    record = world.on_main(partial(records.summarise, folder, config))
                except Diverged:
                    if split:
                        raise
                    log.info("It diverged, so this rate is left out.")
                    record = Record(records.portable(config))
                record.data = contents.learnt_from()
                world.on_main(partial(record.write, folder))
                if self.stop.signalled():
                    raise Stopped
            if split and world.on_main(partial(_wants_scoring, folder, record, contents, split)):
                self._score(folder, record, variant, contents, split)
        return record

    def _train(self, config: DictConfig, folder: Path, fold: int | None) -> None:
        contents = self.contents[fold]

        def on_start() -> None:
            self.on_start()
            contents.note_in(folder)

        outcome = train(config, folder, self.world, self.stop, on_start, self.earlier[fold])
        # The run opened the data for itself, perhaps hours after this command did.
        learnt = Contents(outcome.evaluator.task.source, contents.init)
        self.world.on_main(partial(learnt.note_in, folder))
        contents.require_same(folder)
        if not outcome.finished:
            raise Stopped

    def _score(
        self, folder: Path, record: Record, variant: Variant, contents: Contents, split: str
    ) -> None:
        model = checkpoint.load(folder / run_folder.BEST)
        place(model, self.world, self.settings.channels_last)
        task = _scoring_task(variant, contents.source)
        evaluator = Evaluator.of_trainer(task, self.settings, self.world)
        scores, samples = evaluator.score_each(model, split)
        if isinstance(task, Segmentation):
            by_case.add_dice(evaluator, scores, samples)
        is_current = split not in record.scores or contents.was_scored(record, split, True)
        scores["step"] = record.best_step
        record.add(split, scores, samples, contents.scored_part(split))

        def write() -> None:
            record.write(folder)
            if not is_current or records.read_scores(folder, split) is None:
                write_json(records.scores_file(folder, split), record.scores[split])

        self.world.on_main(write)


def _open_fold(section: Config, fold: int | None, earlier: Config | None) -> Source:
    chosen = {} if fold is None else {"fold": fold}
    return data.create(section["name"], **earlier or arguments(section) | chosen)


def _hold_out(folds: list[Source], split: str, start: History) -> None:
    """Settle which images are scored. Where the folds share a split, it is the same for each."""
    for source in folds:
        history = start
        for trained in [source] if split == "val" else folds:
            trained.split("train")
            history = with_training_on(trained, history)
        if not leave_out_trained(source, split, history) and split != "train":
            raise UserError(
                f"All images of {source.name}'s {split} split are training images. Hold out "
                "others, or set split=train to compare how well the rows fit these."
            )
        leave_out_trained(source, "val", start)


def _require_current_scores(folder: Path, contents: Contents, split: str) -> None:
    record = records.read(folder)
    is_final = record and split in record.scores and not records.has_weights(folder)
    if record and is_final and not contents.was_scored(record, split, False):
        raise UserError(
            f"The {split} images or their labels have changed since {folder} was scored, and its "
            f"weights are gone. Restore the data, or delete its {RECORD} to train it again."
        )


def _require_same_images(plan: Plan, done: list[list[Record]], split: str) -> None:
    """One row's first stage may have learnt some of them, or a mask was edited between two runs."""

    def truth(run: Record) -> tuple[int, list[int]]:
        scores = run.scores[split]
        return scores["images"], [each["pixels"] for each in scores.get("classes", ())]

    for variant, runs in zip(plan.variants, done, strict=True):
        if list(map(truth, runs)) != list(map(truth, done[0])):
            raise UserError(
                f"{plan.variants[0].title} and {variant.title} were scored on different {split} "
                "images or labels, so they cannot share a table. If the data has just changed, "
                "repeat this command. If not, give all rows' first stages the same data."
            )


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


def _wants_scoring(folder: Path, record: Record, contents: Contents, split: str) -> bool:
    if not records.has_weights(folder):
        return False
    is_scored = split in record.tallies and records.read_scores(folder, split) is not None
    return not (is_scored and contents.was_scored(record, split, True))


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
