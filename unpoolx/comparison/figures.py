"""The plot of a comparison's scores, and the picture of its models' outputs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from unpoolx.comparison.table import ERRORS, Row, label
from unpoolx.files import replacing
from unpoolx.tasks.pictures import as_pixels

TILE_INCHES = 1.6


def save_plot(path: Path, rows: Sequence[Row], score: str, split: str) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    curves, finals = figure.subplots(1, 2, width_ratios=(3, 2))
    unit = 1 if score in ERRORS else 100
    for position, row in enumerate(rows):
        colour = f"C{position}"
        by_step: dict[int, list[float]] = {}
        for step, value in sorted(point for curve in row.curves for point in curve):
            by_step.setdefault(step, []).append(unit * value)
        low, mean, high = ([f(v) for v in by_step.values()] for f in (np.min, np.mean, np.max))
        curves.plot(list(by_step), mean, ".-", color=colour, label=_plain(row.name))
        curves.fill_between(list(by_step), low, high, color=colour, alpha=0.15, linewidth=0)
        values = unit * np.array(row.scores[score])
        finals.plot([position] * len(values), values, "o", color=colour, alpha=0.6)
        finals.plot(position, values.mean(), "_", color=colour, markersize=28)
    curves.set(title=f"Validation: mean and range of the {rows[0].repeats}", xlabel="Step")
    curves.set_ylabel(_plain(label(score)))
    curves.legend(frameon=False)
    finals.set(title=f"{split.capitalize()}: each run and the mean", xlim=(-0.5, len(rows) - 0.5))
    finals.set_xticks(range(len(rows)), [_plain(row.name) for row in rows])
    if sum(len(row.name) for row in rows) > 40:
        finals.tick_params("x", labelrotation=45)
    _save(path, figure)


def save_outputs(path: Path, columns: dict[str, Tensor]) -> None:
    """A titled column for each batch of images, and a row for each sample."""
    count, _, height, width = next(iter(columns.values())).shape
    size = (TILE_INCHES * len(columns), TILE_INCHES * count * min(height / width, 3) + 0.3)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(count, len(columns), squeeze=False)
    for column, (title, images) in zip(grid.T, columns.items(), strict=True):
        column[0].set_title(_plain(title))
        for axes, image in zip(column, as_pixels(images), strict=True):
            axes.imshow(image.permute(1, 2, 0).numpy())
            axes.set_axis_off()
    _save(path, figure)


def _plain(text: str) -> str:
    """Between two dollar signs, matplotlib would look for a formula."""
    return text.replace("$", r"\$")


def _save(path: Path, figure: Figure) -> None:
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=120)
