"""The plots of a comparison's scores, and the picture of its models' outputs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from matplotlib.transforms import offset_copy
from torch import Tensor

from unpoolx.comparison.table import ERRORS, Row, label
from unpoolx.files import Author
from unpoolx.tasks.pictures import as_pixels

AUTHOR = Author("compare")
TILE_INCHES = 1.6
MARKERS = "osD^v<>PX*h"


def save_plot(path: Path, rows: Sequence[Row], score: str, split: str) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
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
    figure.legend(loc="outside right center", frameon=False)
    finals.set(title=f"{split.capitalize()}: each run and the mean", xlim=(-0.5, len(rows) - 0.5))
    names = [_plain(row.name) for row in rows]
    finals.set_xticks(range(len(rows)), names, rotation=30, ha="right", rotation_mode="anchor")
    _save(path, figure)


def save_quality(path: Path, rows: Sequence[Row], scores: Sequence[str]) -> None:
    """Each score against the bytes passed, on a logarithmic axis that also has a place for none."""
    figure = Figure(figsize=(4.2 * len(scores) + 1.6, 4), layout="constrained")
    passed = [row.costs.passed_bytes for row in rows]
    powers = [int(np.log10(each)) for each in passed if each] or [0]
    ticks = [0, *(10**power for power in range(min(powers), max(powers) + 2))]
    for axes, score in zip(figure.subplots(1, len(scores), squeeze=False)[0], scores, strict=True):
        unit = 1 if score in ERRORS else 100
        for position, (row, x) in enumerate(zip(rows, passed, strict=True)):
            mean, spread = unit * row.mean(score), unit * (row.spread(score) or 0)
            aside = passed[:position].count(x) - (passed.count(x) - 1) / 2  # among equals
            axes.update_datalim([(x, mean - spread), (x, mean + spread)])
            axes.errorbar(
                *(x, mean, spread),
                fmt=MARKERS[position % len(MARKERS)],
                color=f"C{position}",
                label=_plain(row.name),
                transform=offset_copy(axes.transData, figure, 6 * aside, units="points"),
            )
        axes.set_xscale("symlog", linthresh=ticks[1])
        axes.axvspan(-0.6 * ticks[1], 0.6 * ticks[1], color="0.93", zorder=0)  # all of it is 0 B
        axes.set_xlim(-0.6 * ticks[1], ticks[-1])
        axes.set_xticks(ticks)
        axes.minorticks_off()
        axes.autoscale(axis="y")
        axes.xaxis.set_major_formatter(EngFormatter("B"))
        axes.set(xlabel="Passed from encoder to decoder, per image", ylabel=_plain(label(score)))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(f"Mean and standard deviation over the {rows[0].repeats}", fontsize=11)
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
    with AUTHOR.replacing(path) as file:
        figure.savefig(file, format="png", dpi=120)
