"""Scores and times an exported ENet in ONNX Runtime, OpenVINO and ncnn, beside stock PyTorch.

    pip install onnx onnxruntime onnxscript openvino ncnn pnnx
    python scripts/benchmark_export.py own_enet_camvid --out results/export.json

The checkpoint must be an ENet of the default shape, trained on CamVid.
"""

import argparse
import io
import logging
import statistics
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from time import perf_counter, process_time
from typing import NamedTuple

import numpy as np
import runner
import runtimes
import torch
from PIL import Image
from runner import Call, Row
from runtimes import Run
from stock_models import stock_copy
from torchvision.transforms.v2.functional import to_pil_image

import unpoolx
from unpoolx import data
from unpoolx.checkpoints import checkpoint
from unpoolx.commands.main import run_command
from unpoolx.engine.allocator import keep_heap_pages
from unpoolx.tasks.confusion import confusion_matrix, confusion_scores
from unpoolx.zoo.environment import hardware

SIZE = (360, 480)
FIXED = ("size=[360,480]", "batch_size=1")
PACKAGES = ("torch", "onnxruntime", "openvino", "ncnn")
STEPS = ("export", "score", "time")
SETTLING, BURST = 0.1, 0.25  # seconds


class Export(NamedTuple):
    runtime: str
    file: str
    overrides: tuple[str, ...] | None  # of `unpoolx export`; None for torch.onnx.export of stock

    @property
    def has_end_to_end(self) -> bool:
        """Whether a second graph takes bytes and gives classes. ncnn has no integer tensors."""
        return self.overrides is not None and self.runtime != "ncnn"

    def path(self, folder: Path, end_to_end: bool = False) -> Path:
        return folder / f"{self.file}{'_end_to_end' * end_to_end}.onnx"

    def open(self, folder: Path, end_to_end: bool = False) -> Run:
        return getattr(runtimes, self.runtime)(self.path(folder, end_to_end))


EXPORTS = {
    "stock export, ONNX Runtime": Export("onnxruntime", "stock", None),
    "stock export, OpenVINO": Export("openvino", "stock", None),
    "ONNX Runtime, any size": Export("onnxruntime", "dynamic", ()),
    "ONNX Runtime": Export("onnxruntime", "fixed", FIXED),
    "ONNX Runtime, int8": Export("onnxruntime", "fixed_int8", (*FIXED, "int8=true")),
    "OpenVINO": Export("openvino", "openvino", FIXED),
    "OpenVINO, int8": Export("openvino", "openvino_int8", (*FIXED, "int8=true")),
    "ncnn": Export("ncnn", "ncnn", FIXED),
}


def export(options: argparse.Namespace) -> Row:
    seconds = {}

    def write(path: Path, *overrides: str) -> None:
        root, start = [f"data.root={options.root}"] if options.root else [], process_time()
        run_command(
            "export", [f"checkpoint={options.checkpoint}", f"out={path}", *root, *overrides]
        )
        seconds[path.name] = round(process_time() - start)

    for row in EXPORTS.values():
        if row.overrides is not None:
            for whole in {False, row.has_end_to_end}:
                chosen = (f"runtime={row.runtime}", f"end_to_end={whole}", *row.overrides)
                write(row.path(options.folder, whole), *chosen)
    stock, example = stock_copy(unpoolx.load(options.checkpoint)), (torch.rand(1, 3, *SIZE),)
    torch.onnx.export(stock, example, options.folder / "stock.onnx", verbose=False)
    EXPORTS["ncnn"].open(options.folder)  # converts it

    verdicts = {}
    for runtime, provider in {"coreml": "CoreML MLProgram", "nnapi": "NNAPI"}.items():
        write(options.folder / f"{runtime}.onnx", f"runtime={runtime}", *FIXED)
        files = {f"runtime={runtime}": f"{runtime}.onnx", "stock export": "stock.onnx"}
        verdicts[provider] = {
            name: [line for line in usability(options.folder / file) if provider in line]
            for name, file in files.items()
        }
    return {"mobile usability checker": verdicts, "CPU seconds to export": seconds}


def usability(path: Path) -> list[str]:
    """The findings of ONNX Runtime's mobile usability checker."""
    from onnxruntime.tools.mobile_helpers.usability_checker import analyze_model

    report, logger = io.StringIO(), logging.Logger("checker", logging.INFO)
    logger.addHandler(logging.StreamHandler(report))
    analyze_model(path, skip_optimize=False, logger=logger)
    lines = report.getvalue().splitlines()
    return [line for line in lines if "can be handled by" in line or "should perform well" in line]


def eager(model: torch.nn.Module, layout: torch.memory_format = torch.contiguous_format) -> Run:
    model.to(memory_format=layout)  # type: ignore[call-overload]
    return torch.inference_mode()(
        lambda image: model(torch.from_numpy(image).contiguous(memory_format=layout)).numpy()
    )


def classes_of(run: Run, pixels: np.ndarray) -> torch.Tensor:
    """From H x W x 3 bytes to class indices, round a model that takes floats and gives logits."""
    image = torch.from_numpy(pixels).permute(2, 0, 1).contiguous()[None] / 255
    return torch.from_numpy(run(image.numpy()))[0].max(0).indices


def score(options: argparse.Namespace) -> Row:
    source = data.create("camvid", root=options.root)
    split, names = source.split("val"), source.class_names
    images = [split.image(k).permute(1, 2, 0).numpy() for k in range(len(split))]
    truth = torch.stack([split.mask(k) for k in range(len(split))])
    runs = {"unpoolx, eager": eager(unpoolx.load(options.checkpoint))}
    runs |= {
        name: row.open(options.folder) for name, row in EXPORTS.items() if row.overrides is not None
    }
    rows, reference = {}, None
    for name, run in runs.items():
        classes = torch.stack([classes_of(run, image).byte() for image in images])
        reference = classes if reference is None else reference
        scores = confusion_scores(confusion_matrix(truth, classes, len(names)), names)
        agreeing = int((classes == reference).sum()) / classes.numel()
        rows[name] = {"miou": round(scores["miou"], 5), "agreeing pixels": round(agreeing, 7)}
    return {"scored on": f"CamVid val, {len(images)} images", "scores": rows}


def in_bursts(calls: dict[str, Call], rounds: int) -> dict[str, float]:
    """The median seconds of each call when it is repeated, as on a video. The calls take turns.

    A burst's start is not counted: the threads of the runtime before it are still spinning.
    """
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            start, counted = perf_counter(), False
            while not counted or perf_counter() < start + BURST:
                before = perf_counter()
                call()
                if counted := before > start + SETTLING:
                    seconds[name].append(perf_counter() - before)
    return {name: statistics.median(times) for name, times in seconds.items()}


def time(options: argparse.Namespace) -> Row:
    keep_heap_pages()
    image, jpeg = data.create("camvid", root=options.root).split("val").image(0), io.BytesIO()
    to_pil_image(image).save(jpeg, "JPEG", quality=90)

    def from_jpeg(segment: Callable[[np.ndarray], object]) -> object:
        return segment(np.array(Image.open(jpeg)))

    model = unpoolx.load(options.checkpoint)
    runs = {
        "stock, eager": eager(stock_copy(model)),
        "stock, eager, channels-last": eager(stock_copy(model), torch.channels_last),
        "unpoolx, eager": eager(model),
    }
    runs |= {name: row.open(options.folder) for name, row in EXPORTS.items()}
    calls: dict[str, Call] = {}
    for name, run in runs.items():
        segment: Callable[[np.ndarray], object] = partial(classes_of, run)
        if name in EXPORTS and EXPORTS[name].has_end_to_end:
            whole = EXPORTS[name].open(options.folder, end_to_end=True)
            segment = partial(lambda run, pixels: run(pixels[None]), whole)
        work: dict[str, Call] = {
            "model": partial(run, (image[None] / 255).numpy()),
            "end to end": partial(from_jpeg, segment),
        }
        calls |= {f"{name}/{kind}": call for kind, call in work.items()}
    seconds = in_bursts(calls, options.rounds)
    rows = {
        name: {kind: round(1000 * seconds[f"{name}/{kind}"], 1) for kind in ("model", "end to end")}
        for name in runs
    }
    return {"hardware": hardware(), "rounds": options.rounds, "median ms": rows}


def main() -> None:
    parser = runner.make_parser(__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--root", help="CamVid's folder; by default it is downloaded")
    parser.add_argument("--folder", type=Path, default=Path("runs/export"), help="for the exports")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--rounds", type=runner.count, default=5)
    options = parser.parse_args()

    saved = checkpoint.read(options.checkpoint)
    setting = {
        "checkpoint": {
            "step": saved.get("step"),
            "validation miou": (saved.get("scores") or {}).get("miou"),
        },
        "versions": {name: version(name) for name in PACKAGES},
    }
    cases = (step(options) for step in (export, score, time) if step.__name__ in options.steps)
    runner.run({"setting": setting}, cases, options.out)


if __name__ == "__main__":
    main()
