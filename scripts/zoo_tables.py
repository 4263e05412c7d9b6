"""The model zoo's tables of single runs, and its list of all runs."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from unpoolx.comparison.intervals import margin
from unpoolx.comparison.markup import markdown_table
from unpoolx.comparison.table import label, shown
from unpoolx.zoo import records, study
from unpoolx.zoo.records import NOT_RUN, Entry, Result, minutes, published, read_result, rows_of
from unpoolx.zoo.rows import ROWS, ZooRow

ROOT = Path(__file__).resolve().parents[1]
SEGMENTATION = ("global_accuracy", "class_accuracy", "miou", "boundary_f1")
BASELINES = {"nearest_view_mse": "MSE of the nearest view"}


def cell(row: ZooRow, result: Result | None, score: str) -> str:
    style = "mse" if score in BASELINES else score
    ours = NOT_RUN if result is None else shown(style, result["scores"][score])
    return f"{ours} ({published(row, score)})" if score in row.published else ours


def score_table(rows: list[Entry], *scores: str) -> str:
    body = [
        [row.title, f"`{name}`", *(cell(row, result, score) for score in scores)]
        for name, row, result in rows
    ]
    titles = [BASELINES.get(score) or label(score) for score in scores]
    return markdown_table(["", "Name", *titles], body)


def camvid_lines(rows: list[Entry], *scores: str) -> Iterator[list[str]]:
    for name, row, result in rows:
        about = [
            "**the paper's**" if row.by_paper else "ours",
            f"**{row.pretraining}**" if row.pretraining else "none",
            f"`{name}`{' (ships)' * row.ships}",
        ]
        title = f"{row.title}, sampling" if row.samples else row.title
        yield [title, *about, *(cell(row, result, score) for score in scores)]
        if result and row.samples:
            figures = (shown(score, result["weight_averaging"][score]) for score in scores)
            yield [f"{row.title}, weight averaging", *about, *figures]


def camvid_table(rows: list[Entry], *scores: str) -> str:
    header = ["Network", "Recipe", "Pretraining", "Name", *map(label, scores)]
    return markdown_table(header, list(camvid_lines(rows, *scores)))


def headline_table() -> str:
    rows = [each for each in rows_of("camvid") if each.result]
    return camvid_table(rows, "class_accuracy", "miou", "boundary_f1")


def labels_table() -> str:
    """Each condition's error, and how far it is above the what-where autoencoder's."""
    if not (result := read_result("swwae_labels")):
        return "Not run."
    errors = {name: 100 * np.array(of["error_rate"]) for name, of in result["conditions"].items()}
    body = []
    for name in sorted(errors, key=lambda name: int(name.partition("_")[0])):
        labels, _, title = name.partition("_")
        own, above = errors[name], errors[name] - errors[f"{labels}_what_where"]
        mean, half = above.mean(), margin(above[:, None])
        gap = f"{mean:+.2f} ({mean - half:.2f} to {mean + half:.2f})" * (title != "what_where")
        error = f"{own.mean():.2f} ± {own.std(ddof=1):.2f}"
        body.append([f"{int(labels):,}", study.title(name), error, gap])
    return markdown_table(["Labels", "", "Test error %", "Above what-where"], body)


def pictures(name: str) -> str:
    return ", ".join(
        f"[{kind.replace('_', ' ')}](../results/runs/{name}_{kind}.png)"
        for kind in ROWS[name].pictures
        if (records.FOLDER / f"{name}_{kind}.png").exists()
    )


def run_table() -> str:
    body = []
    for name, row, result in rows_of():
        cells = [NOT_RUN, "", "", ""]
        if result:
            cells = [f"{result['steps']:,}", minutes(result), result["hardware"], result["commit"]]
        overrides = f"`{row.command}`" + (f", with {row.init} as `init=`" if row.init else "")
        body.append([f"`{name}`", overrides, *cells, pictures(name)])
    header = ["Name", "Overrides", "Steps", "Minutes", "Hardware", "Commit", "Pictures"]
    return markdown_table(header, body)


def unrun_recipes() -> str:
    rows = (row for name, row in ROWS.items() if read_result(name))
    run = " ".join(word for row in rows for word in (row.command, *row.conditions.values()))
    run += " experiment=small_set "  # by benchmark_baselines.py
    recipes = sorted(file.stem for file in (ROOT / "configs" / "experiment").glob("*.yaml"))
    return ", ".join(f"`{name}`" for name in recipes if f"experiment={name} " not in run) + "."


BLOCKS: dict[str, Callable[[], str]] = {
    "headline": headline_table,
    "camvid": lambda: camvid_table(rows_of("camvid"), *SEGMENTATION),
    "labels": labels_table,
    "cntk": lambda: score_table(rows_of("cntk"), "rmse"),
    "generator": lambda: score_table(rows_of("generator"), "mse", "nearest_view_mse", "mask_iou"),
    "runs": run_table,
    "unrun": unrun_recipes,
}
