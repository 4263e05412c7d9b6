"""Run one row of the model zoo, score it once on test, and record it in results/runs.

    python scripts/reproduce.py enet_camvid --run-dir runs/enet data.root=DIR

Run it again to go on after a stop. The key=value arguments say where files are and how to run, such
as trainer.workers=0. Those that would make it another run are refused.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import zoo_page
from machine import current_commit, hardware
from torchvision.transforms.v2.functional import to_pil_image
from zoo_rows import RESULTS, ROOT, ROWS, ZooRow

from unpoolx.commands.main import run_command
from unpoolx.engine import checkpoint, run_folder
from unpoolx.engine.build import build_task, resolved
from unpoolx.engine.evaluation import Evaluator
from unpoolx.engine.logger import is_finished
from unpoolx.engine.resuming import OPERATION
from unpoolx.engine.world import World, choose_device
from unpoolx.errors import UserError
from unpoolx.files import write_json

CAMVID_TERMS = (
    "Trained on CamVid (Brostow, Fauqueur and Cipolla; split by Badrinarayanan, Kendall and "
    "Cipolla), which is for non-commercial use."
)
MAX_CURVE_POINTS = 40
FREE_KEYS = ("data.root", "model.pretrained", *OPERATION)
RECORDS = ("results", "weights", "docs", "README.md")  # what recording a row changes
CIRCUMSTANCES = "circumstances.json"


def portable(value: Any, key: str = "") -> Any:
    """A config without the paths of this machine."""
    if isinstance(value, dict):
        return {name: portable(each, name) for name, each in value.items()}
    is_path = isinstance(value, str) and Path(value).is_absolute()
    return (None if key.endswith("root") else Path(value).name) if is_path else value


def ship(source: Path, path: Path, config: dict[str, Any]) -> Path:
    """Store a checkpoint with its recipe, and its convolutions in half precision."""
    saved = checkpoint.read(source)
    saved["weights"] = {key: t.half() if t.ndim > 1 else t for key, t in saved["weights"].items()}
    saved["data"] = portable(saved["data"])
    checkpoint.write(path, saved | {"recipe": config, "terms": CAMVID_TERMS})
    return path


def stages_of(folder: Path) -> list[dict[str, Any]]:
    """The metrics of each stage of a finished run, in order."""
    before = folder / run_folder.FIRST_STAGE
    own = json.loads((folder / run_folder.METRICS).read_text())
    return [*(stages_of(before) if before.exists() else []), own]


def thinned(history: list[Any]) -> list[Any]:
    return history[:: -max(1, len(history) // MAX_CURVE_POINTS)][::-1]


def train_and_score(
    name: str, row: ZooRow, folder: Path, overrides: list[str], on_start: Callable[[], None]
) -> dict[str, Any]:
    started = (folder / run_folder.CONFIG).exists()
    start = [f"resume={folder}"] if started else [*row.overrides, f"run_dir={folder}"]
    run_command("train", [*start, *overrides], on_start=on_start)
    file = folder / run_folder.METRICS
    metrics = json.loads(file.read_text()) if file.exists() else None
    if metrics is None or not is_finished(metrics):
        sys.exit("The run is not finished, so nothing is recorded. Repeat this command to go on.")

    config = resolved(run_folder.read_config(folder))
    scored, out = folder / run_folder.BEST, folder / "test_scores.json"
    if row.ships:
        scored = ship(scored, folder / f"{name}.pt", portable(config))
    if not out.exists():
        root = f"data.root={config['data']['root'] or 'null'}"
        run_command("eval", [f"checkpoint={scored}", root, "split=test", f"out={out}"])
    if row.pictures:
        evaluator = Evaluator(build_task(config), World(torch.device("cpu")), 8, 0, False)
        pictures = evaluator.pictures(checkpoint.load(scored), "val")
        for kind in row.pictures:
            to_pil_image(pictures[kind]).save(RESULTS / f"{name}_{kind}.png")
    scores, stages = json.loads(out.read_text()), stages_of(folder)
    if row.ships:
        shipped = checkpoint.read(scored) | {"test_scores": scores}
        checkpoint.write(ROOT / "weights" / scored.name, shipped)
    return {
        "config": portable(config),
        "steps": sum(stage["step"] for stage in stages),
        "seconds": round(sum(stage["seconds"] for stage in stages), 1),
        "curves": [thinned(stage["history"]) for stage in stages],
        "chosen_step": metrics["best"]["step"],
        "scores": scores,
    }


def compare(
    name: str, row: ZooRow, folder: Path, overrides: list[str], on_start: Callable[[], None]
) -> dict[str, Any]:
    own = [*row.overrides, f"run_dir={folder}", "show_inputs=false"]
    run_command("compare", [*own, *overrides], on_start=on_start)
    plan = row.config()
    runs = [folder / each / f"seed_{seed}" for each in plan["decoders"] for seed in plan["seeds"]]
    for kind in row.pictures:
        shutil.copy(folder / f"{kind}.png", RESULTS / f"{name}_{kind}.png")
    return {
        "config": portable(resolved(run_folder.read_config(runs[0]))),
        "seeds": plan["seeds"],
        "steps": sum(stage["step"] for stage in stages_of(runs[0])),
        "seconds": round(sum(stage["seconds"] for run in runs for stage in stages_of(run)), 1),
        "comparison": json.loads((folder / "comparison.json").read_text()),
    }


def refuse_other_runs(row: ZooRow, folder: Path, given: dict[str, str]) -> None:
    """What is recorded under a row's name must be that row."""
    for key in given:
        if key not in FREE_KEYS:
            instead = "--run-dir" if key in ("run_dir", "resume") else "train.py"
            sys.exit(f"A row takes only {', '.join(FREE_KEYS)}. For {key}=, use {instead}.")
    weights = given.get("model.pretrained")
    if weights and not (
        row.config()["model"].get("pretrained") and Path(weights).expanduser().is_file()
    ):
        sys.exit("model.pretrained= is for a file of the weights that the row starts from.")
    if (folder / run_folder.CONFIG).exists():
        for change in row.departures(resolved(run_folder.read_config(folder))):
            sys.exit(f"{folder} holds another run: this row changes {change}.")


def circumstances(folder: Path, machine: str, busy: bool) -> dict[str, Any]:
    """Where and when the run trained. Its folder keeps them, as it may take several commands."""
    file = folder / CIRCUMSTANCES
    about: dict[str, Any] = {
        "commit": current_commit(*RECORDS),
        "hardware": machine,
        "torch": str(torch.__version__),
        "busy_machine": busy,
    }
    if file.exists() and any(folder.rglob(run_folder.LAST)):
        about = json.loads(file.read_text("utf-8"))
        if "finished" not in about:
            about["busy_machine"] |= busy
            if machine not in about["hardware"]:
                about["hardware"] += f"; {machine}"
    return about


def record(name: str, folder: Path, overrides: list[str], busy: bool) -> None:
    row = ROWS[name]
    given = {key: value for key, _, value in (each.partition("=") for each in overrides)}
    refuse_other_runs(row, folder, given)
    machine = hardware(choose_device(given.get("trainer.device", "auto")))
    about = circumstances(folder, machine, busy)
    keep = partial(write_json, folder / CIRCUMSTANCES, dict(about))
    about.pop("finished", None)
    result = (compare if row.compares else train_and_score)(name, row, folder, overrides, keep)
    if row.compares:  # every command times the decoders afresh
        result["timed_on"] = machine + (", busy with other work" if busy else "")
    write_json(RESULTS / f"{name}.json", about | result)
    write_json(folder / CIRCUMSTANCES, about | {"finished": True})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--run-dir", type=Path, help="default: runs/ROW")
    parser.add_argument("--busy", action="store_true", help="mark the time as an upper bound")
    arguments = parser.parse_intermixed_args()
    try:
        named = (arguments.run_dir or Path("runs", arguments.row)).expanduser()
        with run_folder.locked(named) as folder:
            record(arguments.row, folder, arguments.overrides, arguments.busy)
    except UserError as error:
        sys.exit(f"Error: {error}")
    zoo_page.write()


if __name__ == "__main__":
    main()
