"""Scores over runs as Markdown, CSV and LaTeX, and the differences between rows in words."""

import csv
import io
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

from unpoolx.comparison.costs import Costs
from unpoolx.comparison.markup import latex_table, markdown_table, markdown_text

LABELS = {
    "foreground_dice": "Foreground Dice",
    "miou": "mIoU",
    "mean_dice": "Mean Dice",
    "case_dice": "Case Dice",
    "mean_precision": "Mean precision",
    "class_accuracy": "Class accuracy",
    "global_accuracy": "Global accuracy",
    "boundary_f1": "Boundary F1",
    "boundary_f1_bounds": "Images whose boundary F1 is a lower bound",
    "error_rate": "Error rate",
    "mse": "MSE",
    "rmse": "RMSE",
    "grid_mse": "Grid MSE",
    "mask_iou": "Mask IoU",
}
OF_A_CLASS = {"iou": "IoU", "accuracy": "Recall", "dice": "Dice", "precision": "Precision"}
ACCURACIES = ("class_accuracy", "global_accuracy")
ERRORS = ("mse", "rmse", "grid_mse")  # the other scores are fractions, shown in per cent
NO_TALLIES = "There are no intervals, since not all runs kept their per-image tallies."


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
    runs: list[str] = field(default_factory=list)  # their folders, below the comparison's
    learning_rate: float | None = None  # if a search chose it
    search: list[tuple[float, float | None]] = field(default_factory=list)  # None diverged
    # By score and by the other row's name: of this row's score less the other's.
    intervals: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict)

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


def as_cells(rows: Sequence[Row], leading: Sequence[str]) -> list[list[str]]:
    """The header and the rows, as plain text. The CSV has the scores and costs that these lack."""
    of_models = rows[0].model is not None
    left_out = ["foreground_dice", "boundary_f1_bounds", "mean_precision"]
    left_out += ACCURACIES if of_models else ["case_dice"]
    usual = [score for score in _shared(rows) if score in LABELS and score not in left_out]
    scores = list(dict.fromkeys([*(score for score in leading if score not in usual), *usual]))

    def columns(row: Row) -> dict[str, str]:
        cells = {"Model" if of_models else "Decoder": row.name}
        cells |= {label(score): row.cell(score) for score in scores}
        if row.learning_rate:
            cells["Learning rate"] = f"{row.learning_rate:g}"
        cells["Parameters"] = f"{row.costs.parameters:,}"
        if not of_models:
            cells["Bytes passed"] = f"{row.costs.passed_bytes:,}"
        if row.costs.peak_training_bytes is not None:
            cells["Training MB"] = f"{row.costs.peak_training_bytes / 1e6:,.1f}"
        if of_models:
            cells["Training minutes"] = f"{statistics.fmean(row.minutes):.1f}"
        else:
            cells["Training ms"] = _time(row.costs, "training_ms")
        return cells | {"Inference ms": _time(row.costs, "inference_ms")}

    return [list(columns(rows[0])), *(list(columns(row).values()) for row in rows)]


def _time(costs: Costs, name: str) -> str:
    median, low, high = (getattr(costs, name + end) for end in ("", "_q1", "_q3"))
    if low is None:
        return f"{median:.2f}"
    places = 2 if median < 10 else 1 if median < 100 else 0
    return f"{median:.{places}f} ({low:.{places}f} to {high:.{places}f})"


def _shared(rows: Sequence[Row]) -> list[str]:
    """Runs that an earlier release scored lack the later scores."""
    return [score for score in rows[0].scores if all(score in row.scores for row in rows)]


def as_markdown(rows: Sequence[Row], leading: Sequence[str] = ()) -> str:
    header, *body = ([*map(markdown_text, cells)] for cells in as_cells(rows, leading))
    return markdown_table(header, body)


def as_latex(rows: Sequence[Row], leading: Sequence[str], caption: str) -> str:
    header, *body = as_cells(rows, leading)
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
        | ({"learning_rate": row.learning_rate} if row.learning_rate else {})
        for row in rows
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def verdict(rows: Sequence[Row], score: str, higher_is_better: bool) -> str:
    """How far each row is behind the best. Without an interval, in how many of the paired runs."""
    best, *others = sorted(rows, key=lambda row: row.mean(score), reverse=higher_is_better)
    name, sign = markdown_text(title(score).removeprefix("Mean ")), 1 if higher_is_better else -1
    if any(row.is_bound(score) for row in rows):
        return f"{name} has no verdict: where marked ≥, noise allowed only a lower bound."
    clear, unclear, unknown = "Clearly behind it", "Behind it, but perhaps by chance", "Behind it"
    behind: dict[str, list[str]] = {clear: [], unclear: [], unknown: []}
    for row in others:
        gap = shown(score, abs(best.mean(score) - row.mean(score)))
        text = f"`{row.name}` by {gap}{'' if score in ERRORS else ' points'}"
        if ends := best.intervals.get(score, {}).get(row.name):
            low, high = sorted(sign * end for end in ends)
            text += f" ({shown(score, low)} to {shown(score, high)})"
            behind[clear if low > 0 else unclear].append(text)
        else:
            pairs = zip(best.scores[score], row.scores[score], strict=True)
            lost = [sign * ours > sign * theirs for ours, theirs in pairs]
            count = f", in {sum(lost)} of {len(lost)} {best.repeats}" * (len(lost) > 1)
            behind[unknown].append(text + count)
    lists = (f" {kind}: {'; '.join(texts)}." for kind, texts in behind.items() if texts)
    return f"`{best.name}` has the best mean {name}.{''.join(lists)}"


def judged(rows: Sequence[Row], monitor: str, leading: Sequence[str] = ()) -> list[str]:
    """The first leading score, the one that chose the checkpoints, and the decoder's detail."""
    finer = ("grid_mse",) if monitor in ERRORS else ("boundary_f1", "mse")
    details = [score for score in finer if score in _shared(rows)]
    return list(dict.fromkeys([*leading[:1], monitor, *details]))


def findings(
    rows: Sequence[Row],
    monitor: str,
    higher_is_better: bool,
    leading: Sequence[str] = (),
    about_intervals: str = NO_TALLIES,
) -> str:
    """A list: the verdicts, what they rest on, and where a search may have been too narrow."""
    lines = [verdict(rows, score, higher_is_better) for score in judged(rows, monitor, leading)]
    lines += [about_intervals, *rates_at_an_edge(rows)]
    return "\n".join(f"- {line}" for line in lines if line)


def rates_at_an_edge(rows: Sequence[Row]) -> Iterator[str]:
    for edge, end, beyond in (("lowest", 0, "lower"), ("highest", -1, "higher")):
        names = [f"`{r.name}`" for r in rows if r.search and r.learning_rate == r.search[end][0]]
        if names:
            yield (
                f"The {edge} rate of the search won for {', '.join(names)}, so a {beyond} one may "
                "be better still."
            )
