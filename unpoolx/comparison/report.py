"""From a comparison's finished runs to its tables and figures."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from unpoolx.checkpoints import checkpoint
from unpoolx.comparison import costs, figures
from unpoolx.comparison.figures import AUTHOR
from unpoolx.comparison.intervals import add_intervals
from unpoolx.comparison.markup import markdown_text
from unpoolx.comparison.plan import Plan, Variant, folder_of, run_config
from unpoolx.comparison.records import Record, has_weights
from unpoolx.comparison.table import LABELS, Row, as_csv, as_latex, as_markdown, findings, judged
from unpoolx.data.class_names import named_background
from unpoolx.engine.build import Config, resolved
from unpoolx.engine.distributed import DistributedContext, threads_in_use
from unpoolx.engine.loop import Trainer
from unpoolx.engine.precision import full_float32
from unpoolx.engine.run_folder import BEST, LAST
from unpoolx.engine.training import new_trainer
from unpoolx.files import Reports
from unpoolx.messages import log
from unpoolx.tasks.confusion import FOREGROUND_DICE, by_class, foreground_dice
from unpoolx.tasks.task import Scores, Task

SUMMARY = "comparison"


def reports(home: Path) -> Reports:
    """All that `write_report` may write."""
    tables = [home / f"{SUMMARY}.{suffix}" for suffix in ("md", "csv", "tex")]
    pictures = [home / f"{name}.png" for name in ("scores", "quality", "outputs")]
    has_runs = any(home.glob("*/**/seed_*/*.json"))
    return Reports(AUTHOR, home / f"{SUMMARY}.json", tables + pictures, has_runs)


def write_report(
    home: Path,
    plan: Plan,
    done: list[list[Record]],
    tasks: list[Task],
    split: str,
    world: DistributedContext,
) -> str:
    """`done` has each variant's runs, and `tasks` its task on the first fold. Returns Markdown."""
    trainers = _trained(home, plan, tasks, world)
    reports(home).make_room()
    is_fresh, picture = len(trainers) < len(plan.variants), home / "outputs.png"
    if is_fresh and picture.exists():
        log.info(f"Some weights are gone, so {picture} is left as it is.")
    elif trainers:
        _save_outputs(picture, trainers, split, plan.variants[0].config.show_inputs)
    if is_fresh:  # for all alike: sparsity changes speed
        configs = {each.title: _timed_config(home, plan, each) for each in plan.variants}
        trainers = {title: new_trainer(config, world) for title, config in configs.items()}
    measured, task = costs.measure(trainers), tasks[0]
    background = getattr(task.source, "background_class", None)
    rows = [
        _row(plan, variant, runs, split, measured[variant.title], background)
        for variant, runs in zip(plan.variants, done, strict=True)
    ]
    leading = _leading_scores(done[0], split, task.monitor, background)
    leading = [score for score in leading if all(score in row.scores for row in rows)]
    scores, source = judged(rows, task.monitor, leading), task.source
    groups = None
    if len(plan.folds) == 1 or split == "test":  # all runs are scored on the same images
        groups = source.image_groups(split) or range(len(source.split(split)))
    tallies = [[run.tallies.get(split, {}) for run in runs] for runs in done]
    # Of two classes, foreground Dice is also a class's Dice: programs may ask by either name.
    dices = (FOREGROUND_DICE, *(s.replace("iou/", "dice/", 1) for s in leading if s[:4] == "iou/"))
    paired = [s for s in dict.fromkeys([*scores, *dices]) if all(s in row.scores for row in rows)]
    summary: dict[str, Any] = {
        "monitor": task.monitor,
        "higher_is_better": task.higher_is_better,
        "leading": leading,
        "about_intervals": add_intervals(
            rows, tallies, paired, groups, source.class_names, background
        ),
    }
    figures.save_plot(home / "scores.png", rows, task.monitor, split)
    if not rows[0].model:  # a model may pass more than its decoder takes
        figures.save_quality(
            home / "quality.png", rows, list(dict.fromkeys([scores[0], scores[-1]]))
        )

    trainer = next(iter(trainers.values()))
    subject = "Models" if rows[0].model else f"Decoders of {_network(trainer)}"
    heading = f"{subject} on {source.name}{' (generated data)' if source.generated else ''}"
    method = f"{_method(plan, trainers, split)} {_about_costs(rows[0], trainer, is_fresh)}"
    text = (
        f"# {markdown_text(heading)}\n\n{as_markdown(rows, leading)}\n\n"
        f"{findings(rows, **summary)}\n\n{markdown_text(method)}\n"
    )
    AUTHOR.write_text(home / f"{SUMMARY}.md", text)
    AUTHOR.write_text(home / f"{SUMMARY}.csv", as_csv(rows))
    AUTHOR.write_text(home / f"{SUMMARY}.tex", as_latex(rows, leading, f"{heading}. {method}"))
    more = {"method": method, "rows": [asdict(row) for row in rows]}
    AUTHOR.write_json(home / f"{SUMMARY}.json", {"split": split} | summary | more)
    return text


def _timed_config(home: Path, plan: Plan, variant: Variant) -> Config:
    config = resolved(run_config(home, variant, *plan.repeats()[0]))
    config["trainer"]["compile"] = config["trainer"]["compile"] is True  # auto would begin midway
    return config


def _trained(
    home: Path, plan: Plan, tasks: list[Task], world: DistributedContext
) -> dict[str, Trainer]:
    """For each variant that has one, the first seed of the first fold that still has weights."""
    trainers = {}
    for variant, task in zip(plan.variants, tasks, strict=True):
        folders = (folder_of(home, variant, plan.folds[0], seed) for seed in plan.seeds)
        if folder := next(filter(has_weights, folders), None):
            config, model = _timed_config(home, plan, variant), checkpoint.load(folder / BEST)
            trainer = trainers[variant.title] = Trainer(config, task, model, world)
            if (folder / LAST).exists():  # a fresh optimiser's first steps may cost more
                trainer.optimiser.restore(checkpoint.read(folder / LAST)["training"]["optimiser"])
    return trainers


def _network(trainer: Trainer) -> str:
    width = trainer.config["model"].get("width", 1)
    return trainer.model.name + ("" if width == 1 else f" at width {width}")


def _length(trainer: Trainer) -> str:
    settings = trainer.settings
    return (
        f"{'at most ' if settings.patience else ''}{trainer.steps} steps of "
        f"{settings.samples_per_step} samples"
        f"{' after its first stage' if trainer.config['first_stage'] else ''}"
    )


def _method(plan: Plan, trainers: dict[str, Trainer], split: str) -> str:
    first, of_models = next(iter(trainers.values())), plan.variants[0].model is not None
    folds = "" if plan.folds == [None] else f"folds {plan.folds} of {first.config['data']['folds']}"
    repeats = " and ".join(filter(None, [folds, f"seeds {plan.seeds}"]))
    lengths = {title: _length(trainer) for title, trainer in trainers.items()}
    length = _length(first)
    if len(set(lengths.values())) > 1:
        length = ", ".join(f"{each} ({title})" for title, each in lengths.items())
    narrowed = [_network(each) for each in trainers.values() if _network(each) != each.model.name]
    flips = first.config["task"].get("flips", "none")
    search = (
        f"Each row's learning rate is the best on validation of {plan.rates}, in its first run"
        f"{f' cut to {plan.search_steps} steps' if plan.search_steps else ''}."
    )
    sentences = [
        f"Scores are on the {split} split, as mean ± standard deviation over {repeats}.",
        f"Predictions are averaged over {flips} flips." * (flips != "none"),
        f"Each run took {length}; its checkpoint was chosen on validation.",
        "That is the split scored here, which flatters the scores." * (split == "val"),
        search * bool(plan.rates),
        f"The runs had {' and '.join(dict.fromkeys(narrowed))}." * (of_models and bool(narrowed)),
    ]
    return " ".join(filter(None, sentences))


def _about_costs(row: Row, trainer: Trainer, is_fresh: bool) -> str:
    calls = f"{row.costs.inference_calls} calls of inference (at batch 1, up to the output picture)"
    sentences = [
        "Minutes are those of one run, validation included."
        if row.model
        else "Bytes passed are the switches and guides of one image.",
        "Training MB is the peak of a step." * (row.costs.peak_training_bytes is not None),
        "Milliseconds are per image, as the median and quartiles of",
        f"{row.costs.training_calls} steps and" * (not row.model),
        f"{calls}, on {trainer.world.device} with {threads_in_use()}.",
        "The costs are those of untrained weights, since trained ones are gone." * is_fresh,
    ]
    return " ".join(filter(None, sentences))


def _leading_scores(
    runs: list[Record], split: str, monitor: str, background: int | None
) -> list[str]:
    """Foreground Dice, and of two classes the object's IoU. Then the monitored score."""
    classes = [run.scores[split].get("classes", ()) for run in runs]
    names = [each["name"] for each in classes[0]]
    if len(names) != 2:
        leading = [FOREGROUND_DICE] * (background is not None)
    elif named_background(names) == background is not None:
        leading = [FOREGROUND_DICE, f"iou/{names[1 - background]}"]
    else:  # with road and crack, say, the table names the class: the rarer is the object
        rarer = min((1, 0), key=lambda k: sum(each[k]["pixels"] for each in classes))
        leading = [f"dice/{names[rarer]}", f"iou/{names[rarer]}"]
    return list(dict.fromkeys([*leading, monitor]))


def _all_scores(scores: Scores, background: int | None) -> Scores:
    """With each class's. A record without foreground Dice still has all that it is made of."""
    dice = [each.get("dice") for each in scores.get("classes", ())]
    known = torch.tensor([torch.nan if each is None else each for each in dice], dtype=torch.double)
    mean = foreground_dice(known, background).item() if dice else torch.nan
    return by_class(scores) | scores | {FOREGROUND_DICE: None if math.isnan(mean) else mean}


def _row(
    plan: Plan,
    variant: Variant,
    runs: list[Record],
    split: str,
    cost: costs.Costs,
    background: int | None,
) -> Row:
    scores = [_all_scores(run.scores[split], background) for run in runs]
    names = [*LABELS, *by_class(scores[0])]
    names = [name for name in names if all(each.get(name) is not None for each in scores)]
    return Row(
        variant.decoder["name"],
        {name: [each[name] for each in scores] for name in names},
        [[(step, score) for step, score in run.curve] for run in runs],
        cost,
        variant.model,
        variant.title,
        len(plan.folds),
        [run.seconds / 60 for run in runs],
        [folder_of(Path(), variant, *repeat).as_posix() for repeat in plan.repeats()],
        variant.rate,
        variant.search,
    )


@torch.no_grad()
@full_float32()
def _save_outputs(path: Path, trainers: dict[str, Trainer], split: str, inputs: bool) -> None:
    first = next(iter(trainers.values()))
    columns = first.task.references(first.evaluator.showcase(split, 4)) if inputs else {}
    for name, each in trainers.items():
        columns[name] = each.task.outputs(each.model.eval(), each.evaluator.showcase(split, 4))
    figures.save_outputs(path, columns)
