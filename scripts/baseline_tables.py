"""The model zoo's tables of what benchmark_baselines.py recorded."""

import json
import statistics
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any

from unpoolx.comparison.markup import markdown_table

RESULTS = Path(__file__).resolve().parents[1] / "results"
MEASURED = (("race", "crackforest"), ("race", "drosophila_vnc"), ("folds", "crackforest"))


def result_file(kind: str, data: str) -> Path:
    return RESULTS / f"baselines_{kind}_{data}.json"


def dice(scores: dict[str, Any]) -> float:
    found = [each["dice"] for each in scores["classes"][1:] if each["dice"] is not None]
    return 100 * statistics.fmean(found)


def mean_and_spread(values: list[float]) -> str:
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.1f}{spread}"


def cells(runs: list[dict[str, Any]]) -> list[str]:
    first = runs[0]
    return [
        first["model"],
        *(mean_and_spread([dice(run[split]) for run in runs]) for split in ("val", "test")),
        f"{first['parameters']:,}",
        f"{first['steps']:,}",
        f"{statistics.fmean(run['seconds'] for run in runs) / 60:.1f}",
    ]


def baselines() -> str:
    body, commands = [], []
    for kind, data in MEASURED:
        if not (file := result_file(kind, data)).exists():
            commands.append(f"- `{kind} data={data}`: not run.")
            continue
        result = json.loads(file.read_text("utf-8"))
        where = f"{result['hardware']}, torch {result['torch']}, commit {result['commit']}"
        where += ", with other work running" if result.get("busy_machine") else ""
        commands.append(f"- `{kind} {result['keys']}`, on {where}.")
        for _, runs in groupby(result["rows"], lambda run: run["model"]):
            body.append([f"`{data}`, {kind}", *cells(list(runs))])
    header = ["Data", "Model", "Validation Dice %", "Test Dice %", "Parameters", "Steps", "Minutes"]
    return "\n".join([markdown_table(header, body), "", *commands])


BLOCKS: dict[str, Callable[[], str]] = {"baselines": baselines}
