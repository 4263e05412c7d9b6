"""The recipes for small sets against segmentation_models.pytorch's pretrained ResNet-18 U-Net.

    pip install -e '.[benchmark]'
    python scripts/benchmark_baselines.py race data=crackforest     # pretrained, 3 seeds
    python scripts/benchmark_baselines.py folds data=crackforest    # from scratch, 3 folds

The peer trains in our loop, on the same samples, with the same loss, averaging and flips, and with
AdamW: on its wide layers SOAP is slow. In the race it gets the steps that fill the time which ours
took; over folds all get the same steps.
Other key=value arguments go to every run, and all but data.root are recorded with the result.
Without --out it goes into results/ and the model zoo.
"""

import json
import math
import statistics
import sys
import tempfile
from pathlib import Path

import peer  # noqa: F401
import runner
import zoo_page
from runner import Row
from speed_tables import result_file

import unpoolx
from unpoolx.api.config import compose
from unpoolx.checkpoints import checkpoint
from unpoolx.commands.main import run_command
from unpoolx.commands.overrides import prepare
from unpoolx.engine.logger import is_finished
from unpoolx.files import write_json

FROM_SCRATCH = ["experiment=own_small_set", "trainer.device=cpu"]
PRETRAINED = ["experiment=own_small_set_pretrained", "trainer.device=cpu"]
PEER = "resnet18_unet"
PEER_OPTIMISER = ["optim=adamw", "optim.lr=0.001"]
FOLDS, SEEDS = 3, 3
PROBE_STEPS = 100
UNFINISHED = "A run is not finished, so nothing is recorded. Repeat this command to go on."


def read(file: Path) -> Row:
    return json.loads(file.read_text("utf-8"))


def train(folder: Path, *keys: str) -> Row:
    started = (folder / "config.yaml").exists()
    run_command("train", [f"resume={folder}"] if started else [*keys, f"run_dir={folder}"])
    metrics = read(folder / "metrics.json")
    if not is_finished(metrics):
        sys.exit(UNFINISHED)
    return metrics


def fitting_length(keys: list[str], seconds: float, validations: int) -> list[str]:
    """Two runs with one validation each give the cost of a step, and that of a validation."""
    with tempfile.TemporaryDirectory() as folder:
        _, short, long = (  # the first warms up
            train(
                Path(folder, str(k)),
                *keys,
                f"trainer.max_steps={steps}",
                f"trainer.validate_every={steps}",
            )["seconds"]
            for k, steps in enumerate([1, 1, 1 + PROBE_STEPS])
        )
    step = (long - short) / PROBE_STEPS
    if step <= 0:
        sys.exit("The peer's steps could not be timed. Repeat this on an idle machine.")
    every = max(math.ceil((seconds / validations - (short - step)) / step), 1)
    return [f"trainer.max_steps={every * validations}", f"trainer.validate_every={every}"]


def entry(folder: Path, test: Row) -> Row:
    model, metrics = unpoolx.load(folder), read(folder / "metrics.json")
    config = checkpoint.read(folder / "last.pt")["training"]["config"]
    return {
        "model": model.name,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "optimiser": config["optim"]["name"],
        "lr": config["optim"]["lr"],
        "steps": metrics["step"],
        "seconds": metrics["seconds"],
        "val": metrics["best"],
        "test": test,
    }


def race(home: Path, keys: list[str]) -> list[Row]:
    def seeds(name: str, keys: list[str]) -> dict[Path, Row]:
        folders = {home / name / f"seed_{seed}": seed for seed in range(SEEDS)}
        return {each: train(each, *keys, f"seed={seed}") for each, seed in folders.items()}

    ours = seeds("ours", [*PRETRAINED, *keys])
    keys = [*FROM_SCRATCH, *keys, f"model={PEER}", *PEER_OPTIMISER]
    if not (length := home / "peer_length.json").exists():
        seconds = statistics.fmean(run["seconds"] for run in ours.values())
        validations = max(len(run["history"]) for run in ours.values())
        write_json(length, {"keys": fitting_length(keys, seconds, validations)})
    runs = [*ours, *seeds(PEER, keys + read(length)["keys"])]
    return [entry(run, unpoolx.evaluate(run, boundary_f1=False, device="cpu")) for run in runs]


def folds(home: Path, keys: list[str]) -> list[Row]:
    tables = {"ours": ["models=[unet,segnet,enet]"], "peer": [f"models=[{PEER}]", *PEER_OPTIMISER]}
    runs = []
    for name, own in tables.items():
        run_command(
            "compare", [*FROM_SCRATCH, f"data.folds={FOLDS}", *keys, *own, f"run_dir={home / name}"]
        )
        if not (home / name / "comparison.json").exists():
            sys.exit(UNFINISHED)
        runs += sorted((home / name).glob("*/*/fold_*/seed_*"))
    return [entry(run, read(run / "test_scores.json")) for run in runs]


def main() -> None:
    parser = runner.make_parser(__doc__)
    parser.add_argument("kind", choices=["race", "folds"])
    parser.add_argument("keys", nargs="*", metavar="key=value")
    parser.add_argument("--run-dir", type=Path, help="default: runs/KIND_DATA; it is resumed")
    parser.add_argument("--busy", action="store_true", help="record that other work was running")
    arguments = parser.parse_intermixed_args()
    kind, keys, about = arguments.kind, arguments.keys, runner.setting()
    data = compose("compare", prepare("compare", [*FROM_SCRATCH, *keys])).data.name
    home = arguments.run_dir or Path("runs", f"{kind}_{data}")
    rows = (race if kind == "race" else folds)(home, keys)
    about["keys"] = " ".join(key for key in keys if not key.startswith("data.root="))
    write_json(
        out := arguments.out or result_file(kind, data),
        about | {"busy_machine": arguments.busy, "rows": rows},
    )
    if arguments.out is None:
        zoo_page.write()
    print(f"Recorded in {out}")


if __name__ == "__main__":
    main()
