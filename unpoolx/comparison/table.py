"""Scores over seeds as Markdown and CSV, and which differences exceed the seeds' spread."""

import csv
import io
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from unpoolx.comparison.costs import Costs

LABELS = {
    "miou": "mIoU",
    "class_accuracy": "Class accuracy",
    "global_accuracy": "Global accuracy",
    "boundary_f1": "Boundary F1",
    "boundary_f1_bounds": "Images whose boundary F1 is a lower bound",
    "error_rate": "Error rate",
    "mse": "MSE",
    "rmse": "RMSE",
    "mask_iou": "Mask IoU",
}
ERRORS = ("mse", "rmse")  # the other scores are fractions, shown in per cent


def label(score: str) -> str:
    return LABELS[score] + ("" if score in ERRORS else " %")


def shown(score: str, value: float) -> str:
    if score in ERRORS:
        return f"{value:#.3g}"
    return f"{100 * value:.{2 if score == 'error_rate' else 1}f}"


@dataclass
class Row:
    """One decoder. Each list has an entry for each seed."""

    decoder: str
    scores: dict[str, list[float]]
    curves: list[list[tuple[int, float]]]  # the validation score by step
    costs: Costs

    def mean(self, score: str) -> float:
        return statistics.fmean(self.scores[score])

    def spread(self, score: str) -> float | None:
        """The sample standard deviation."""
        values = self.scores[score]
        return statistics.stdev(values) if len(values) > 1 else None

    def is_bound(self, score: str) -> bool:
        return any(self.scores.get(f"{score}_bounds", ()))

    def cell(self, score: str) -> str:
        mean, spread = (
            "≥ " * self.is_bound(score) + shown(score, self.mean(score)),
            self.spread(score),
        )
        if spread is None:
            return mean
        if score in ERRORS and "e" not in mean:  # to the mean's last place
            return f"{mean} ± {spread:.{len(mean.partition('.')[2])}f}"
        return f"{mean} ± {shown(score, spread)}"


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def as_markdown(rows: Sequence[Row]) -> str:
    scores = [score for score in rows[0].scores if not score.endswith("_bounds")]
    costs = ["Parameters", "Bytes passed", "Training ms", "Inference ms"]
    body = [
        [
            row.decoder,
            *map(row.cell, scores),
            f"{row.costs.parameters:,}",
            f"{row.costs.passed_bytes:,}",
            f"{row.costs.training_ms:.2f}",
            f"{row.costs.inference_ms:.2f}",
        ]
        for row in rows
    ]
    return markdown_table(["Decoder", *map(label, scores), *costs], body)


def as_csv(rows: Sequence[Row]) -> str:
    records = [
        {"decoder": row.decoder, "seeds": len(row.curves)}
        | {
            f"{score}_{name}": value
            for score in row.scores
            for name, value in (("mean", row.mean(score)), ("std", row.spread(score)))
        }
        | asdict(row.costs)
        for row in rows
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def verdict(rows: Sequence[Row], score: str, higher_is_better: bool) -> str:
    """A difference is within the spread when the two bands of mean ± deviation touch."""
    best, *others = sorted(rows, key=lambda row: row.mean(score), reverse=higher_is_better)
    lead = f"`{best.decoder}` has the best mean {LABELS[score]}."
    if any(row.is_bound(score) for row in rows):
        return f"{LABELS[score]} has no verdict: where marked ≥, noise allowed only a lower bound."
    if best.spread(score) is None:
        return f"{lead} One seed shows no spread, so any difference may be chance."
    behind: dict[str, list[str]] = {"within": [], "by more than": []}
    for row in others:
        gap = abs(best.mean(score) - row.mean(score))
        within = gap <= (best.spread(score) or 0) + (row.spread(score) or 0)
        amount = shown(score, gap) + ("" if score in ERRORS else " points")
        behind["within" if within else "by more than"].append(f"`{row.decoder}` ({amount})")
    return lead + "".join(
        f" Behind it {size} the spread of the seeds: {', '.join(decoders)}."
        for size, decoders in behind.items()
        if decoders
    )


def findings(rows: Sequence[Row], monitor: str, higher_is_better: bool) -> str:
    """A list of verdicts: on the score that chose the checkpoints, and on the decoder's detail."""
    scores = {monitor: higher_is_better}
    if "boundary_f1" in rows[0].scores:
        scores["boundary_f1"] = True
    if monitor == "error_rate" and "mse" in rows[0].scores:
        scores["mse"] = False
    return "\n".join(f"- {verdict(rows, score, higher)}" for score, higher in scores.items())
