"""The model zoo's tables of what benchmark_baselines.py recorded."""

import json
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from unpoolx.comparison.markup import markdown_table

RESULTS = Path(__file__).resolve().parents[1] / "results"


def result_file(kind: str, data: str) -> Path:
    return RESULTS / f"baselines_{kind}_{data}.json"


def block(kind: str, data: str, table: Callable[[dict[str, Any]], str]) -> str:
    if not (file := result_file(kind, data)).exists():
        return f"`{kind} data={data}`: not run."
    result = json.loads(file.read_text("utf-8"))
    where = f"{result['hardware']}, torch {result['torch']}, commit {result['commit']}"
    return f"`{kind} {result['keys']}`, on {where}:\n\n{table(result)}"


def race_table(result: dict[str, Any]) -> str:
    def dice(scores: dict[str, Any]) -> str:
        found = [each["dice"] for each in scores["classes"][1:] if each["dice"] is not None]
        return f"{100 * statistics.fmean(found):.1f}"

    body = [
        [
            *(row["model"], dice(row["val"]), dice(row["test"]), f"{row['parameters']:,}"),
            *(f"{row['lr']:g}", f"{row['steps']:,}", f"{row['seconds'] / 60:.1f}"),
        ]
        for row in result["rows"]
    ]
    header = ["Model", "Validation Dice %", "Test Dice %", "Parameters", "Rate", "Steps", "Minutes"]
    return markdown_table(header, body)


BLOCKS: dict[str, Callable[[], str]] = {
    "baseline_races": lambda: "\n\n".join(
        block("race", data, race_table) for data in ("crackforest", "drosophila_vnc")
    ),
    "baseline_folds": lambda: block("folds", "crackforest", lambda result: result["text"]),
}
