"""From a comparison's finished runs to its tables and figures."""

import json
from dataclasses import asdict
from pathlib import Path

import torch

from unpoolx.comparison import costs, figures
from unpoolx.comparison.table import LABELS, Row, as_csv, as_markdown, findings
from unpoolx.engine import checkpoint
from unpoolx.engine.build import Config
from unpoolx.engine.loop import Trainer
from unpoolx.engine.precision import full_float32
from unpoolx.engine.run_folder import BEST, LAST, METRICS
from unpoolx.engine.world import World, threads_in_use
from unpoolx.files import write_json, write_text
from unpoolx.tasks.task import Task

SUMMARY = "comparison"


def scores_file(run: Path, split: str) -> Path:
    return run / f"{split}_scores.json"


def write_report(
    home: Path, runs: dict[str, list[Path]], config: Config, task: Task, split: str, world: World
) -> str:
    """`runs` has each decoder's folders, one a seed. Returns the Markdown."""
    trainers = {
        decoder: Trainer(config, task, checkpoint.load(folders[0] / BEST), world)
        for decoder, folders in runs.items()
    }
    _save_outputs(home / "outputs.png", trainers, split, config["show_inputs"])
    for decoder, (first, *_) in runs.items():
        if (first / LAST).exists():  # a fresh optimiser's first steps may cost more
            trainers[decoder].optimiser.restore(
                checkpoint.read(first / LAST)["training"]["optimiser"]
            )
    measured = costs.measure(trainers)
    rows = [_row(name, folders, split, task, measured[name]) for name, folders in runs.items()]
    figures.save_plot(home / "scores.png", rows, task.monitor, split)

    trainer, source = next(iter(trainers.values())), task.source
    width = config["model"].get("width", 1)
    network = trainer.model.name + ("" if width == 1 else f" at width {width}")
    text = (
        f"# Decoders of {network} on {source.name}"
        f"{' (generated data)' if source.generated else ''}\n\n"
        f"{as_markdown(rows)}\n\n"
        f"{findings(rows, task.monitor, task.higher_is_better)}\n\n"
        f"Scores are on the {split} split, as mean ± standard deviation over seeds "
        f"{config['seeds']}. Each run took {trainer.steps} steps of "
        f"{trainer.settings.samples_per_step} samples"
        f"{' after its first stage' if config['first_stage'] else ''}; "
        "its checkpoint was chosen on validation. "
        "Bytes passed are the switches and guides of one image. Times are per image (inference "
        "at batch 1, up to the output picture), on "
        f"{world.device} with {threads_in_use()}.\n"
    )
    write_text(home / f"{SUMMARY}.md", text)
    write_text(home / f"{SUMMARY}.csv", as_csv(rows))
    summary = {"split": split, "monitor": task.monitor, "higher_is_better": task.higher_is_better}
    write_json(home / f"{SUMMARY}.json", summary | {"rows": [asdict(row) for row in rows]})
    return text


def _row(decoder: str, folders: list[Path], split: str, task: Task, cost: costs.Costs) -> Row:
    scores = [json.loads(scores_file(run, split).read_text("utf-8")) for run in folders]
    histories = [json.loads((run / METRICS).read_text("utf-8"))["history"] for run in folders]
    names = [name for name in LABELS if all(name in each for each in scores)]
    return Row(
        decoder,
        {name: [each[name] for each in scores] for name in names},
        [[(entry["step"], entry[task.monitor]) for entry in history] for history in histories],
        cost,
    )


@torch.no_grad()
@full_float32()
def _save_outputs(path: Path, trainers: dict[str, Trainer], split: str, inputs: bool) -> None:
    first = next(iter(trainers.values()))
    batch = first.evaluator.showcase(split, 4)
    outputs = {
        name: first.task.outputs(each.model.eval(), batch) for name, each in trainers.items()
    }
    figures.save_outputs(path, (first.task.references(batch) if inputs else {}) | outputs)
