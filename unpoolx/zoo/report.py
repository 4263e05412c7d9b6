"""What `unpoolx reproduce` prints: the list of rows, and a result beside the known ones."""

from unpoolx.comparison.table import LABELS, label, shown
from unpoolx.zoo.records import (
    NOT_RUN,
    Result,
    compared_means,
    minutes,
    published,
    read_result,
    rows_of,
)
from unpoolx.zoo.rows import ROWS, ZooRow


def listing() -> str:
    lines = [["Row", "Recipe", "Data", "Score", "Ours", "Minutes", "Published"]]
    for name, row, result in rows_of():
        recipe = "authors'" if row.by_paper else "ours"
        data = f"{row.data} after {row.pretraining}" if row.pretraining else row.data
        ours = [_headline(row, result), minutes(result)] if result else [NOT_RUN, ""]
        lines.append([name, recipe, data, label(row.score), *ours, published(row, row.score)])
    return (
        f"{_aligned(lines)}\n\nScores are on the test split unless marked; a range is that of the "
        "networks compared. A row's result names the machine that took those minutes.\n"
        "To run one: unpoolx reproduce ROW data.root=DIR run_dir=DIR"
    )


def beside_known(name: str, result: Result) -> str:
    row, recorded = ROWS[name], read_result(name)
    ours, theirs = _figures(row, result), _figures(row, recorded) if recorded else {}
    papers = {label(score): published(row, score) for score in row.published}
    lines = [[name, "This run", "Recorded", "Published"]]
    lines += [[key, ours[key], theirs.get(key, ""), papers.get(key, "")] for key in ours]
    origin = "This row has no recorded run."
    if recorded:
        origin = f"Recorded on {recorded['hardware']}, with torch {recorded['torch']}."
    return f"{_aligned(lines)}\n{origin}"


def _headline(row: ZooRow, result: Result) -> str:
    if "scores" in result:
        return shown(row.score, result["scores"][row.score])
    means = compared_means(result, row.score).values()
    split = " on validation" * (row.section == "controls")
    ends = dict.fromkeys(shown(row.score, mean) for mean in (min(means), max(means)))
    return " to ".join(ends) + split


def _figures(row: ZooRow, result: Result) -> dict[str, str]:
    if "scores" not in result:
        means = compared_means(result, row.score).items()
        figures = {f"{label(row.score)}, {name}": shown(row.score, mean) for name, mean in means}
    else:
        parts = {"": result["scores"], ", weight averaging": result.get("weight_averaging", {})}
        figures = {
            label(score) + suffix: shown(score, scores[score])
            for suffix, scores in parts.items()
            for score in LABELS
            if isinstance(scores.get(score), float)
        }
    return figures | {"Minutes": minutes(result)}


def _aligned(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
