"""What runs every benchmark: its shared options, its timing, and the file of its figures."""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from unpoolx.comparison.markup import markdown_table
from unpoolx.files import write_json
from unpoolx.zoo.environment import current_commit, hardware

Call = Callable[[], object]
Row = dict[str, Any]

LAYOUTS = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}


def make_parser(description: str | None, has_device: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    if has_device:
        parser.add_argument("--device", type=_present, choices=["cpu", "cuda"], default="cpu")
    return parser


def _present(device: str) -> str:
    if device == "cuda" and not torch.cuda.is_available():
        raise argparse.ArgumentTypeError("torch sees no CUDA device; use --device cpu")
    return device


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def setting(device: str | torch.device = "cpu") -> Row:
    """The machine and the code, which go with every published figure."""
    return {
        "hardware": hardware(device),
        "torch": str(torch.__version__),
        "commit": current_commit("results", "docs", "README.md"),
    }


def run(about: Row, cases: Iterable[Row], out: Path | None, section: str | None = None) -> None:
    """Print and save each case's figures as they come, at the top of the file or in a `section`.

    The file keeps its other figures, unless those were measured in another setting than `about`.
    """
    print("; ".join(f"{key}: {value}" for key, value in about.get("setting", about).items()))
    earlier = json.loads(out.read_text("utf-8")) if out and out.exists() else {}
    results = earlier if about.items() <= earlier.items() else dict(about)
    for figures in cases:
        for name, each in figures.items():
            print(f"\n{name}\n{_as_text(each)}", flush=True)
        (results.setdefault(section, {}) if section else results).update(figures)
        if out:
            write_json(out, results)


def _as_text(figures: Any) -> str:
    """A list of rows is a table in Markdown."""
    if isinstance(figures, list):
        rows = [[str(row.get(key, "")) for key in figures[0]] for row in figures]
        return markdown_table(list(figures[0]), rows)
    if isinstance(figures, dict):
        return "\n".join(f"  {key}: {value}" for key, value in figures.items())
    return f"  {figures}"


def interleaved_times(calls: list[Call], least: int, seconds: float = 0) -> list[list[float]]:
    """Each call's times, over at least `least` turns and `seconds` in all."""
    times: list[list[float]] = [[] for _ in calls]
    stop = time.perf_counter() + seconds
    while len(times[0]) < least or time.perf_counter() < stop:
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return times


def interleaved_medians(calls: Mapping[str, Call], rounds: int) -> dict[str, float]:
    """The median seconds of each call, after one to warm up.

    The calls take turns, so that a busy spell of the machine slows them all alike.
    """
    turns = interleaved_times(list(calls.values()), rounds + 1)
    return {name: statistics.median(times[1:]) for name, times in zip(calls, turns, strict=True)}
