"""The docs' tables of speed, memory and baselines, from the benchmarks' result files.

zoo_page.py writes them into the pages. `python scripts/speed_tables.py FOLDER` prints the GPU's
tables for the files in another folder.
"""

import json
import statistics
import sys
from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from unpoolx.comparison.markup import markdown_table

RESULTS = Path(__file__).parents[1] / "results"
NAMES = {
    "segnet_basic": "SegNet-Basic",
    "segnet": "SegNet",
    "enet": "ENet",
    "accelerated_segnet": "Stock SegNet, accelerated",
    "accelerated_enet": "Stock ENet, accelerated",
}
SIDES = {
    "unpoolx": "unpoolx",
    "unpoolx-bfloat16": "unpoolx, bfloat16",
    "stock": "Stock",
    "unpoolx-compiled": "unpoolx, compiled",
    "compiled": "Stock, compiled",
    "bfloat16": "Stock, bfloat16",
    "compiled-bfloat16": "Stock, compiled, bfloat16",
    "default allocator": "Stock, default allocator",
}

Result = dict[str, Any]
MEASURED = (("race", "crackforest"), ("race", "drosophila_vnc"), ("folds", "crackforest"))


def ratio(value: float) -> str:
    return f"{value:.2f}" if value < 1.2 else f"{value:.1f}"


def milliseconds(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def measured(result: Result) -> str:
    setting = result.get("setting", result)
    return "Measured on {hardware}, with torch {torch}, at commit {commit}.".format_map(setting)


def ops_in(rows: Iterable[Result]) -> list[str]:
    return [key for key, value in next(iter(rows)).items() if isinstance(value, float)]


def headline(result: Result) -> str:
    def cells(row: Result) -> list[str]:
        share = row["of copy bandwidth"]
        return [f"{row['ours ms']:.3g}", f"{share:.0%}", ratio(row["torch / ours"])]

    ops: dict[str, list[list[str]]] = {}
    for row in result["headline"]:
        ops.setdefault(row["op"], []).append(cells(row))
    rows = [[op, *map(" / ".join, zip(*each, strict=True))] for op, each in ops.items()]
    layouts = " / ".join(dict.fromkeys(row["layout"] for row in result["headline"]))
    return markdown_table([layouts.capitalize(), "ms", "Of copy bandwidth", "Speed-up"], rows)


def spreads(result: Result) -> str:
    ops = ops_in(result["models"])
    figures = [sorted(row[op] for row in result["models"] if op in row) for op in ops]
    rows = [
        ["Least", *(ratio(each[0]) for each in figures)],
        ["Median", *(ratio(statistics.median(each)) for each in figures)],
        ["Greatest", *(ratio(each[-1]) for each in figures)],
        ["Cases below 1", *(str(sum(figure < 1 for figure in each)) for each in figures)],
    ]
    return markdown_table([f"Speed-up in {len(result['models'])} cases", *ops], rows)


def overhead(result: Result) -> str:
    calls = result["overhead"]
    rows = [
        [name, *(f"{call[key]:.1f}" for call in calls)]
        for name, key in (("unpoolx", "ours us"), ("PyTorch", "torch us"))
    ]
    return markdown_table(["µs a call", *(call["op"] for call in calls)], rows)


def rows_of(result: Result, work: str) -> dict[str, Result]:
    rows = {name: result["rows"].get(f"{model} {work}") for model, name in NAMES.items()}
    return {name: row for name, row in rows.items() if row}


def speed_up(row: Result, side: str | None = None) -> float:
    """That side of ours, or else our fastest, against stock's fastest."""
    times = row["ms an image"]
    ours = {each: time for each, time in times.items() if each.startswith("unpoolx")}
    stock = min(times[each] for each in times.keys() - ours)
    return stock / (ours[side] if side else min(ours.values()))


def model_times(result: Result) -> str:
    timed = {
        f"{name}, {work}": row
        for work in ("training", "inference")
        for name, row in rows_of(result, work).items()
    }
    sides = [side for side in SIDES if any(side in row["ms an image"] for row in timed.values())]
    rows = [
        [
            *(name, str(row["batch size"]), f"**{speed_up(row):.2f}**"),
            *(milliseconds(row["ms an image"].get(side)) for side in sides),
        ]
        for name, row in timed.items()
    ]
    return markdown_table(
        ["ms an image", "Batch", "Speed-up", *map(SIDES.__getitem__, sides)], rows
    )


def model_bytes(work: str, result: Result) -> str:
    rows = [
        [name, *(f"{size:.0f}" for size in row["MB an image"].values()), f"**{row['share']:.0%}**"]
        for name, row in rows_of(result, work).items()
    ]
    return markdown_table(["MB an image", "unpoolx", "Stock", "Share"], rows)


model_memory, model_traffic = partial(model_bytes, "memory"), partial(model_bytes, "traffic")


def model_summary(result: Result) -> str:
    def cell(row: Result) -> str:
        return f"**{speed_up(row):.1f}x** ({speed_up(row, 'unpoolx'):.1f}x)"

    steps, frames, kept = (rows_of(result, work) for work in ("training", "inference", "memory"))
    rows = [
        [name, cell(steps[name]), cell(frames[name]), f"{kept[name]['share']:.0%}"]
        for name in frames
    ]
    return markdown_table(["", "Training step", "Inference", "Bytes kept for backward"], rows)


def loop(result: Result) -> str:
    sides = {"train": "`unpoolx train`", "bare step": "Our step alone", "stock step": "Stock's"}
    rows = result["loop"]
    kept = [side for side in sides if all(side in row for row in rows.values())]
    body = [[NAMES[model], *(str(row[side]) for side in kept)] for model, row in rows.items()]
    return markdown_table(["Images a second, timed apart", *map(sides.__getitem__, kept)], body)


def start(result: Result) -> str:
    rows = [[name, str(row["seconds"])] for name, row in result["start"].items()]
    return markdown_table(["", "Seconds"], rows)


def subnormals(result: Result) -> str:
    times = result["subnormals"]["ratio"]
    return (
        f"With a fifth of the shipped ENet's filters at 1e-40, a step takes {times} times as long."
    )


def joined(*sentences: Callable[[Result], str]) -> Callable[[Result], str]:
    return lambda result: " ".join(sentence(result) for sentence in sentences)


def block(file: str, *parts: Callable[[Result], str], folder: Path = RESULTS) -> str:
    path = folder / f"{file}.json"
    if not path.exists():
        return "Not measured yet."
    result = json.loads(path.read_text("utf-8"))
    return "\n\n".join(part(result) for part in parts)


def result_file(kind: str, data: str) -> Path:
    return RESULTS / f"baselines_{kind}_{data}.json"


def dice(scores: dict[str, Any]) -> float:
    found = [each["dice"] for each in scores["classes"][1:] if each["dice"] is not None]
    return 100 * statistics.fmean(found)


def mean_and_spread(values: list[float]) -> str:
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.1f}{spread}"


def baseline_cells(runs: list[dict[str, Any]]) -> list[str]:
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
            body.append([f"`{data}`, {kind}", *baseline_cells(list(runs))])
    header = ["Data", "Model", "Validation Dice %", "Test Dice %", "Parameters", "Steps", "Minutes"]
    return "\n".join([markdown_table(header, body), "", *commands])


BLOCKS: dict[str, Callable[..., str]] = {
    "ops_headline": partial(block, "ops_cpu", headline, measured),
    "ops": partial(block, "ops_cpu", spreads, overhead),
    "ops_fallback": partial(block, "ops_fallback", headline, measured),
    "model_times": partial(block, "models", model_times, measured),
    "model_memory": partial(block, "models", model_memory),
    "model_summary": partial(block, "models", model_summary),
    "commands": partial(block, "commands", start, loop, joined(subnormals, measured)),
    "traffic": partial(block, "traffic", model_traffic, measured),
    "gpu_eager": partial(block, "ops_cuda", measured, spreads),
    "gpu_headline": partial(block, "ops_cuda_graphs", headline, measured),
    "gpu_kernels": partial(block, "ops_cuda_graphs", spreads),
    "gpu_models": partial(block, "models_cuda", measured, model_times, model_memory),
    "gpu_loop": partial(block, "commands_cuda", loop, measured),
    "baselines": baselines,
}

if __name__ == "__main__":
    for name, make in BLOCKS.items():
        if name.startswith("gpu_"):
            print(f"{name}\n\n{make(folder=Path(sys.argv[1]))}\n")
