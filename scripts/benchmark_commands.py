"""Time the commands as a user runs them."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import runner
import torch
from benchmark_models import Case
from PIL import Image
from runner import LAYOUTS, Call, Row, interleaved_medians, interleaved_times
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from unpoolx.checkpoints import checkpoint
from unpoolx.engine.allocator import keep_heap_pages

UNPOOLX = ("-m", "unpoolx")
IMPORT_TORCH = ("-c", "import torch")


def python(*arguments: str, **variables: str) -> Call:
    command, environment = [sys.executable, *arguments], os.environ | variables
    return lambda: subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)


def start(options: argparse.Namespace, scratch: Path) -> Row:
    """The first build for SegNet, and `predict` on one image, in units of importing torch."""
    Image.radial_gradient("L").resize((480, 360)).convert("RGB").save(scratch / "photo.png")
    paths = [f"input={scratch / 'photo.png'}", f"out={scratch / 'masks'}"]
    predict = python(*UNPOOLX, "predict", "checkpoint=own_enet_camvid", "device=cpu", *paths)
    seconds = interleaved_medians({"import torch": python(*IMPORT_TORCH), "predict": predict}, 5)
    keys = ["model=segnet", "trainer.device=cpu", "trainer.max_steps=1", "data.val_images=8"]
    keys += ["trainer.batch_norm_batches=1"]
    cache = {"TORCH_EXTENSIONS_DIR": str(scratch), "UNPOOLX_BACKEND": "native"}
    runs = [python(*UNPOOLX, "train", *keys, f"run_dir={scratch / n}", **cache) for n in "ab"]
    (cold,), (warm,) = interleaved_times(runs, 1)
    seconds["first build"] = cold - warm
    return {
        name: {"seconds": round(each, 2), "units": round(each / seconds["import torch"], 2)}
        for name, each in seconds.items()
    }


def seconds_a_step(options: argparse.Namespace, folder: Path, *overrides: str) -> float:
    """In the second half of a run of `unpoolx train` on CamVid, by the times in its log."""
    keys = {
        "data": "camvid",
        "optim": "sgd",
        "optim.lr": 1e-3,
        "trainer.device": options.device,
        "trainer.batch_size": options.batch_size,
        "trainer.max_steps": options.steps,
        "trainer.log_every": min(10, options.steps // 4),
        "trainer.validate_every": options.steps,
        "trainer.checkpoint_every": options.steps,
        "trainer.batch_norm": "running",
        "run_dir": folder,
    } | ({"data.root": options.root} if options.root else {})
    python(*UNPOOLX, "train", *(f"{key}={value}" for key, value in keys.items()), *overrides)()
    logged = EventAccumulator(str(folder)).Reload().Scalars("train/loss")
    middle, last = logged[len(logged) // 2], logged[-1]
    return (last.wall_time - middle.wall_time) / (last.step - middle.step)


def loop(options: argparse.Namespace, scratch: Path) -> Row:
    """Images a second of `unpoolx train`, and of bare eager steps on a batch on the device."""
    rows = {}
    for model in options.models:
        trained = seconds_a_step(options, scratch / model, f"model={model}")
        case = Case(model, "training", options.batch_size, (360, 480), options.device)
        cases = {case.dtype: case, torch.float32: case._replace(precision="float32")}
        stock = [each.turn("stock", layout) for each in cases.values() for layout in LAYOUTS]
        times = interleaved_times([case.turn("unpoolx", "channels-last"), *stock], 4, 2)
        bare, *theirs = (statistics.median(each[1:]) / case.calls_a_turn for each in times)
        rows[model] = {
            "train": round(options.batch_size / trained, 1),
            "bare step": round(options.batch_size / bare, 1),
            "share": round(bare / trained, 2),
            "stock step": round(options.batch_size / min(theirs), 1),
        }
    return rows


def subnormals(options: argparse.Namespace, scratch: Path) -> Row:
    """Seconds a step of the shipped ENet as it is, and with every fifth filter at 1e-40."""
    saved = checkpoint.read("own_enet_camvid")
    weights = saved["weights"] = {
        name: each.float() if each.is_floating_point() else each
        for name, each in saved["weights"].items()
    }
    seconds = {}
    for name in ("normal", "subnormal"):
        file = scratch / f"{name}.pt"
        torch.save(saved, file)
        # At any other rate the weights would leave that range.
        keys = ["model=enet", f"init={file}", "optim.lr=0"]
        seconds[name] = seconds_a_step(options, scratch / name, *keys)
        for each in weights.values():
            if each.ndim == 4:
                each[::5] = 1e-40
    seconds["ratio"] = seconds["subnormal"] / seconds["normal"]
    return {name: round(each, 2) for name, each in seconds.items()}


def main() -> None:
    tables = {table.__name__: table for table in (start, loop, subnormals)}
    parser = runner.make_parser(__doc__, has_device=True)
    add = parser.add_argument
    add("--only", nargs="+", choices=list(tables), default=list(tables), help="these tables")
    add("--root", help="CamVid's folder; by default it is downloaded")
    add("--models", nargs="+", choices=["segnet", "segnet_basic", "enet"], default=["enet"])
    add("--batch-size", type=int, default=4)
    add("--steps", type=int, default=20, help="of each training run")
    options = parser.parse_args()
    if options.steps < 4:
        parser.error("--steps must be at least 4")

    def table(name: str) -> Row:
        print(f"\n{tables[name].__doc__}")
        with tempfile.TemporaryDirectory() as scratch:
            return {name: tables[name](options, Path(scratch))}

    keep_heap_pages()
    setting = runner.setting(options.device) | {"batch size": options.batch_size}
    runner.run({"setting": setting}, map(table, options.only), options.out)


if __name__ == "__main__":
    main()
