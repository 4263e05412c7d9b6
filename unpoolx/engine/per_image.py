"""Each image's segmentation scores as a CSV file, and a sheet of the worst images."""

import csv
import io
import warnings
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn

from unpoolx.data.source import VOID, SegmentationSource
from unpoolx.engine.evaluation import Evaluator
from unpoolx.files import Author
from unpoolx.tasks.confusion import FOREGROUND_DICE, OVERALL, by_class, count_scores
from unpoolx.tasks.pictures import MAX_TILE_SIDE, colourise
from unpoolx.tasks.segmentation import Segmentation
from unpoolx.tasks.task import Scores, Tensors

WORST = 8
TILE_INCHES = 2.6
WRONG = (255, 0, 255)


def sheet_path(table: Path) -> Path:
    return table.with_name(f"{table.stem}-worst.png")


def write(
    author: Author,
    table: Path,
    evaluator: Evaluator,
    model: nn.Module,
    scores: Scores,
    samples: list[Tensors],
) -> None:
    """`scores` and `samples` are what `Evaluator.score_each` returned."""
    source, split = cast(Segmentation, evaluator.task).source, scores["split"]
    rows = [
        _row(source.split(split).image_name(index), sample, source)
        for index, sample in enumerate(samples)
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    author.write_text(table, text.getvalue())

    key = "mean_dice" if scores[FOREGROUND_DICE] is None else FOREGROUND_DICE
    dice = {k: row[key] for k, row in enumerate(rows) if row[key] is not None}
    label = key.replace("_dice", " Dice")
    strips = [
        (f"{rows[k]['image']}: {label} {dice[k]:.3f}", _tiles(evaluator, model, split, k))
        for k in sorted(dice, key=dice.__getitem__)[:WORST]
    ]
    _save_sheet(sheet_path(table), strips, author)


def _row(name: str, sample: Tensors, source: SegmentationSource) -> Scores:
    name = name.encode(errors="backslashreplace").decode()  # a file's need not be valid UTF-8
    if name.startswith(tuple("=+-@\t\r")):  # a spreadsheet would run it; this is the same path
        name = f"./{name}"
    scores = count_scores(sample["counts"], source.class_names, source.background_class)
    row = {"image": name} | {key: scores[key] for key in OVERALL}
    if (boundary := sample.get("boundary_f1")) is not None:
        row["boundary_f1"] = None if boundary.isnan() else boundary.item()
    return row | by_class(scores)


def _tiles(evaluator: Evaluator, model: nn.Module, split: str, index: int) -> dict[str, Tensor]:
    task = cast(Segmentation, evaluator.task)
    batch = task.collate([task.excerpt(task.evaluation_sample(split, index))])
    prediction, truth = evaluator.run(task.predict, model, batch)[0].cpu(), batch["mask"]
    tiles = task.references(batch)
    tiles["prediction"] = colourise(prediction, task.source.class_colours)
    wrong = ((prediction != truth) & (truth != VOID))[:, None]
    mark = torch.tensor(WRONG, dtype=torch.uint8).view(3, 1, 1)
    tiles["wrong pixels"] = mark.where(wrong, tiles["image"] // 2)
    stride = max(max(truth.shape) // MAX_TILE_SIDE, 1)
    return {title: tile[0, :, ::stride, ::stride].clone() for title, tile in tiles.items()}


def _save_sheet(path: Path, strips: list[tuple[str, dict[str, Tensor]]], author: Author) -> None:
    from matplotlib.figure import Figure  # slow to import

    shapes = (tiles["image"].shape for _, tiles in strips)
    heights = [TILE_INCHES * min(height / width, 2) + 0.6 for _, height, width in shapes]
    figure = Figure(figsize=(4 * TILE_INCHES, sum(heights)), layout="constrained")
    rows = figure.subfigures(len(strips), squeeze=False, height_ratios=heights)
    for row, (title, tiles) in zip(rows.flat, strips, strict=True):
        row.suptitle(title[-110:], parse_math=False, fontsize=11)
        for axes, (name, tile) in zip(row.subplots(1, len(tiles)), tiles.items(), strict=True):
            axes.imshow(tile.permute(1, 2, 0).numpy())
            axes.set(xticks=[], yticks=[], xlabel=name)
    with author.replacing(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the CSV has the name in full
        figure.savefig(file, format="png", dpi=120)
