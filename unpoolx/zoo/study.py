"""The result of a row that trains several conditions, each on the same draws of the labels.

A condition is named for its number of labels and what is trained, as in 100_labels_alone.
"""

from collections import defaultdict
from typing import BinaryIO

import numpy as np
from matplotlib.figure import Figure

from unpoolx.zoo.records import Result


def summary(done: dict[str, list[Result]], score: str) -> Result:
    """`done` has the result of each draw, by condition."""
    runs = [run for draws in done.values() for run in draws]
    keys = ("commit", "hardware", "torch")
    return {key: "; ".join(dict.fromkeys(run[key] for run in runs)) for key in keys} | {
        "busy_machine": any(run["busy_machine"] for run in runs),
        "steps": runs[0]["steps"],
        "seconds": round(sum(run["seconds"] for run in runs), 1),
        "conditions": {
            name: {"config": draws[0]["config"], score: [run["scores"][score] for run in draws]}
            for name, draws in done.items()
        },
    }


def title(condition: str) -> str:
    return condition.partition("_")[2].replace("what_where", "what-where").replace("_", " ")


def save_plot(file: BinaryIO, result: Result) -> None:
    lines = defaultdict(list)
    for name, each in result["conditions"].items():
        errors = 100 * np.array(each["error_rate"])
        spread = errors.std(ddof=1)
        lines[title(name)].append((each["config"]["task"]["labels"], errors.mean(), spread))
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, points in lines.items():
        labels, means, spreads = np.transpose(points)
        axes.errorbar(labels, means, spreads, fmt="o-", capsize=3, label=name)
    counts = sorted({point[0] for points in lines.values() for point in points})
    axes.set(xscale="log", xlabel="Labelled images", ylabel="Test error %", ylim=0)
    axes.set_xticks(counts, [f"{count:,}" for count in counts])
    axes.legend(frameon=False)
    figure.savefig(file, format="png")
