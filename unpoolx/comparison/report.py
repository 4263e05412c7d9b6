"""From a comparison's finished runs to its tables and figures."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from unpoolx.comparison import costs, figures
from unpoolx.comparison.markup import markdown_text
from unpoolx.comparison.plan import Plan, Variant, folder_of
from unpoolx.comparison.table import LABELS, Row, as_csv, as_latex, as_markdown, findings
from unpoolx.engine import checkpoint
from unpoolx.engine.build import resolved
from unpoolx.engine.loop import Trainer
from unpoolx.engine.precision import full_float32
from unpoolx.engine.run_folder import BEST, FIRST_STAGE, LAST, METRICS
from unpoolx.engine.world import World, threads_in_use
from unpoolx.files import write_json, write_text
from unpoolx.tasks.confusion import by_class
from unpoolx.tasks.task import Task

SUMMARY = "comparison"


def scores_file(run: Path, split: str) -> Path:
    return run / f"{split}_scores.json"


def write_report(home: Path, plan: Plan, tasks: list[Task], split: str, world: World) -> str:
    """`tasks` has each variant's, on the first fold. Returns the Markdown."""
    variants = {variant.title: variant for variant in plan.variants}
    runs = {
        title: [folder_of(home, variant, *repeat) for repeat in plan.repeats()]
        for title, variant in variants.items()
    }
    trainers = {
        title: Trainer(resolved(each.config), task, checkpoint.load(runs[title][0] / BEST), world)
        for (title, each), task in zip(variants.items(), tasks, strict=True)
    }
    _save_outputs(home / "outputs.png", trainers, split)
    for title, (first, *_) in runs.items():
        if (first / LAST).exists():  # a fresh optimiser's first steps may cost more
            trainers[title].optimiser.restore(
                checkpoint.read(first / LAST)["training"]["optimiser"]
            )
    measured, task = costs.measure(trainers), tasks[0]
    rows = [
        _row(variant, runs[title], len(plan.folds), split, task.monitor, measured[title])
        for title, variant in variants.items()
    ]
    leading = _leading_scores(next(iter(runs.values())), split, task.monitor)
    leading = [score for score in leading if all(score in row.scores for row in rows)]
    figures.save_plot(home / "scores.png", rows, task.monitor, split)

    trainer, source = next(iter(trainers.values())), task.source
    subject = "Models" if rows[0].model else f"Decoders of {_network(trainer)}"
    heading = f"{subject} on {source.name}{' (generated data)' if source.generated else ''}"
    method = _method(plan, trainers, split)
    text = (
        f"# {markdown_text(heading)}\n\n{as_markdown(rows, leading)}\n\n"
        f"{findings(rows, task.monitor, task.higher_is_better)}\n\n{markdown_text(method)}\n"
    )
    write_text(home / f"{SUMMARY}.md", text)
    write_text(home / f"{SUMMARY}.csv", as_csv(rows))
    write_text(home / f"{SUMMARY}.tex", as_latex(rows, leading, f"{heading}. {method}"))
    summary = {"split": split, "monitor": task.monitor, "higher_is_better": task.higher_is_better}
    write_json(home / f"{SUMMARY}.json", summary | {"rows": [asdict(row) for row in rows]})
    return text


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
    sentences = [
        f"Scores are on the {split} split, as mean ± standard deviation over {repeats}.",
        f"Predictions are averaged over {flips} flips." * (flips != "none"),
        f"Each run took {length}; its checkpoint was chosen on validation.",
        "That is the split scored here, which flatters the scores." * (split == "val"),
        f"The runs had {' and '.join(dict.fromkeys(narrowed))}." * (of_models and bool(narrowed)),
        "Minutes are those of one run, validation included."
        if of_models
        else "Bytes passed are the switches and guides of one image.",
        "Milliseconds are per image (inference at batch 1, up to the output picture), on "
        f"{first.world.device} with {threads_in_use()}.",
    ]
    return " ".join(filter(None, sentences))


def _read(file: Path) -> dict[str, Any]:
    return json.loads(file.read_text("utf-8"))


def _leading_scores(folders: list[Path], split: str, monitor: str) -> list[str]:
    """Of two classes the rarer is the object, whose scores papers give. Then the monitored one."""
    classes = [_read(scores_file(run, split)).get("classes", ()) for run in folders]
    if len(classes[0]) != 2:
        return [monitor]
    rarer = min((1, 0), key=lambda k: sum(each[k]["pixels"] for each in classes))
    return [f"{score}/{classes[0][rarer]['name']}" for score in ("dice", "iou")] + [monitor]


def _seconds(run: Path) -> float:
    if not (run / METRICS).exists():
        return 0
    return _read(run / METRICS)["seconds"] + _seconds(run / FIRST_STAGE)


def _row(
    variant: Variant, folders: list[Path], folds: int, split: str, monitor: str, cost: costs.Costs
) -> Row:
    scores = [_read(scores_file(run, split)) for run in folders]
    scores = [by_class(each) | each for each in scores]
    histories = [_read(run / METRICS)["history"] for run in folders]
    names = [*LABELS, *by_class(scores[0])]
    names = [name for name in names if all(each.get(name) is not None for each in scores)]
    return Row(
        variant.decoder["name"],
        {name: [each[name] for each in scores] for name in names},
        [[(entry["step"], entry[monitor]) for entry in history] for history in histories],
        cost,
        variant.model,
        variant.title,
        folds,
        [_seconds(run) / 60 for run in folders],
    )


@torch.no_grad()
@full_float32()
def _save_outputs(path: Path, trainers: dict[str, Trainer], split: str) -> None:
    first = next(iter(trainers.values()))
    inputs = first.config["show_inputs"]
    columns = first.task.references(first.evaluator.showcase(split, 4)) if inputs else {}
    for name, each in trainers.items():
        columns[name] = each.task.outputs(each.model.eval(), each.evaluator.showcase(split, 4))
    figures.save_outputs(path, columns)
