"""Scores over runs as Markdown, CSV and LaTeX, and which differences exceed their spread."""

import csv
import io
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from unpoolx.comparison.costs import Costs
from unpoolx.comparison.markup import latex_table, markdown_table, markdown_text

LABELS = {
    "miou": "mIoU",
    "mean_dice": "Mean Dice",
    "mean_precision": "Mean precision",
    "class_accuracy": "Class accuracy",
    "global_accuracy": "Global accuracy",
    "boundary_f1": "Boundary F1",
    "boundary_f1_bounds": "Images whose boundary F1 is a lower bound",
    "error_rate": "Error rate",
    "mse": "MSE",
    "rmse": "RMSE",
    "mask_iou": "Mask IoU",
}
OF_A_CLASS = {"iou": "IoU", "accuracy": "Recall", "dice": "Dice", "precision": "Precision"}
ACCURACIES = ("class_accuracy", "global_accuracy")
ERRORS = ("mse", "rmse")  # the other scores are fractions, shown in per cent


def title(score: str) -> str:
    kind, _, name = score.partition("/")
    return LABELS.get(score) or f"{OF_A_CLASS[kind]} ({name})"


def label(score: str) -> str:
    return title(score) + ("" if score in ERRORS else " %")


def shown(score: str, value: float) -> str:
    if score in ERRORS:
        return f"{value:#.3g}"
    return f"{100 * value:.{2 if score == 'error_rate' else 1}f}"


@dataclass
class Row:
    """One decoder, or model. Each list has an entry for each run: all folds of a seed together."""

    decoder: str
    scores: dict[str, list[float]]
    curves: list[list[tuple[int, float]]]  # the validation score by step
    costs: Costs
    model: str | None = None  # None where only decoders are compared
    name: str = ""
    folds: int = 1
    minutes: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.name = self.name or self.decoder

    @property
    def repeats(self) -> str:
        return "seeds" if self.folds == 1 else "folds" if len(self.curves) == self.folds else "runs"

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


def _cells(rows: Sequence[Row], leading: Sequence[str]) -> list[list[str]]:
    """The header and the rows, as plain text. The CSV has the scores and costs that these lack."""
    of_models = rows[0].model is not None
    left_out = ("boundary_f1_bounds", "mean_precision", *ACCURACIES * of_models)
    usual = [score for score in _shared(rows) if score in LABELS and score not in left_out]
    scores = list(dict.fromkeys([*(score for score in leading if score not in usual), *usual]))

    def columns(row: Row) -> dict[str, str]:
        cells = {"Model" if of_models else "Decoder": row.name}
        cells |= {label(score): row.cell(score) for score in scores}
        cells["Parameters"] = f"{row.costs.parameters:,}"
        if of_models:
            cells["Training minutes"] = f"{statistics.fmean(row.minutes):.1f}"
        else:
            cells["Bytes passed"] = f"{row.costs.passed_bytes:,}"
            cells["Training ms"] = f"{row.costs.training_ms:.2f}"
        return cells | {"Inference ms": f"{row.costs.inference_ms:.2f}"}

    return [list(columns(rows[0])), *(list(columns(row).values()) for row in rows)]


def _shared(rows: Sequence[Row]) -> list[str]:
    """Runs that an earlier release scored lack the later scores."""
    return [score for score in rows[0].scores if all(score in row.scores for row in rows)]


def as_markdown(rows: Sequence[Row], leading: Sequence[str] = ()) -> str:
    header, *body = ([*map(markdown_text, cells)] for cells in _cells(rows, leading))
    return markdown_table(header, body)


def as_latex(rows: Sequence[Row], leading: Sequence[str], caption: str) -> str:
    header, *body = _cells(rows, leading)
    return latex_table(header, body, caption)


def as_csv(rows: Sequence[Row]) -> str:
    records = [
        ({"model": row.model} if row.model else {})
        | {"decoder": row.decoder, "seeds": len(row.curves) // row.folds}
        | {
            f"{score}_{name}": value
            for score in _shared(rows)
            for name, value in (("mean", row.mean(score)), ("std", row.spread(score)))
        }
        | asdict(row.costs)
        | {"folds": row.folds, "training_minutes": statistics.fmean(row.minutes)}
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
    name = markdown_text(title(score).removeprefix("Mean "))
    lead = f"`{best.name}` has the best mean {name}."
    if any(row.is_bound(score) for row in rows):
        return f"{name} has no verdict: where marked ≥, noise allowed only a lower bound."
    if best.spread(score) is None:
        return f"{lead} One seed shows no spread, so any difference may be chance."
    behind: dict[str, list[str]] = {"within": [], "by more than": []}
    for row in others:
        gap = abs(best.mean(score) - row.mean(score))
        within = gap <= (best.spread(score) or 0) + (row.spread(score) or 0)
        amount = shown(score, gap) + ("" if score in ERRORS else " points")
        behind["within" if within else "by more than"].append(f"`{row.name}` ({amount})")
    return lead + "".join(
        f" Behind it {size} the spread of the {best.repeats}: {', '.join(names)}."
        for size, names in behind.items()
        if names
    )


def findings(rows: Sequence[Row], monitor: str, higher_is_better: bool) -> str:
    """A list of verdicts: on the score that chose the checkpoints, and on the decoder's detail."""
    scores = {monitor: higher_is_better}
    if "boundary_f1" in rows[0].scores:
        scores["boundary_f1"] = True
    if monitor == "error_rate" and "mse" in rows[0].scores:
        scores["mse"] = False
    return "\n".join(f"- {verdict(rows, score, higher)}" for score, higher in scores.items())
