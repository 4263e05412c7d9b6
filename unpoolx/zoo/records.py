"""The results that are recorded for the rows. They come with the package."""

import json
import math
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from unpoolx.comparison.table import shown
from unpoolx.zoo.rows import ROWS, ZooRow

FOLDER = Path(__file__).parents[1] / "records"  # in a clone, a link to results/runs
NOT_RUN = "not run"

Result = dict[str, Any]


class Entry(NamedTuple):
    name: str
    row: ZooRow
    result: Result | None


def read_result(name: str) -> Result | None:
    file = FOLDER / f"{name}.json"
    return json.loads(file.read_text("utf-8")) if file.exists() else None


def rows_of(section: str | None = None) -> list[Entry]:
    return [
        Entry(name, row, read_result(name))
        for name, row in ROWS.items()
        if section in (None, row.section)
    ]


def published(row: ZooRow, score: str) -> str:
    if score not in row.published:
        return ""
    return shown(score, row.published[score]) + (row.remark if score == row.score else "")


def minutes(result: Result) -> str:
    return f"{'under ' * result['busy_machine']}{math.ceil(result['seconds'] / 60)}"


def compared_means(result: Result, score: str) -> dict[str, float]:
    """By decoder or model over the runs of a comparison, or by condition over a study's."""
    if "conditions" in result:
        return {name: statistics.fmean(each[score]) for name, each in result["conditions"].items()}
    return {
        row.get("name") or row["decoder"]: statistics.fmean(row["scores"][score])
        for row in result["comparison"]["rows"]
    }
