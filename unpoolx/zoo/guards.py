"""Whatever carries a row's name must be that row: its keys, data, folder and first weights."""

import json
from pathlib import Path

from unpoolx import data
from unpoolx.checkpoints import checkpoint
from unpoolx.data.roots import absolute
from unpoolx.data.sets import camvid
from unpoolx.engine import run_folder
from unpoolx.engine.build import Config, arguments, resolved
from unpoolx.engine.logger import is_finished
from unpoolx.engine.resuming import OPERATION
from unpoolx.engine.run_folder import BEST, CONFIG, FIRST_STAGE, LAST, METRICS
from unpoolx.errors import UserError
from unpoolx.importing import enet
from unpoolx.models.pretrained import VGGWeights
from unpoolx.zoo import environment
from unpoolx.zoo.rows import AUTHORS_ENET, ROWS, ZooRow, names_a_file, names_of

STARTS = ("init", "model.pretrained")
FREE_KEYS = ("data.root", *STARTS, *OPERATION)
# As the rows split them. The other sets' readers ask for each of their files.
SPLIT_SIZES = {
    "camvid": camvid.FRAMES,
    "mnist": {"train": 55_000, "val": 5_000, "test": 10_000},
    "coil20": {"train": 1080, "val": 180, "test": 180},
}


def stored_config(folder: Path) -> Config | None:
    return resolved(run_folder.read_config(folder)) if (folder / CONFIG).exists() else None


def has_finished(folder: Path) -> bool:
    file = folder / METRICS
    return file.exists() and is_finished(json.loads(file.read_text("utf-8")))


def checked_overrides(name: str, row: ZooRow, folder: Path, given: dict[str, str]) -> list[str]:
    """The user's keys for train or compare. Refuses all that would make the run another."""
    stored = stored_config(folder)
    for key in given:
        if key not in FREE_KEYS:
            instead = "repeat the command" if key == "resume" else "use unpoolx train"
            raise UserError(
                f"A row takes only run_dir, {', '.join(FREE_KEYS)}. For {key}=, {instead}."
            )
    for other in ROWS:
        if other != name and any((folder / f"{each}.json").exists() for each in names_of(other)):
            raise UserError(f"{folder} holds another run, of {other}. Name another run_dir.")
    for change in row.departures(stored) if stored else ():
        raise UserError(f"{folder} holds another run: this row changes {change}.")
    if "init" in given and not row.init:
        raise UserError(f"{name} starts from no checkpoint. Leave out init=.")
    if "model.pretrained" in given and (row.init or not row.config()["model"].get("pretrained")):
        raise UserError(f"{name} reads no pretrained encoder. Leave out model.pretrained=.")

    is_under_way = (folder / LAST).exists()
    if not (is_under_way and (folder / environment.FILE).exists()):  # or they were checked
        if row.init:
            _check_init(name, row.init, given.get("init") or (stored and stored["init"]))
        if "model.pretrained" in given:
            _check_encoder(row, absolute(given["model.pretrained"]))
        elif stored and names_a_file(file := stored["model"].get("pretrained")):
            _check_encoder(row, absolute(file))
    kept = (key for key in given if not (is_under_way and key in STARTS))
    return [f"{key}={given[key]}" for key in kept]


def check_data(section: Config) -> None:
    """`train` takes a part of a set, or more than it, but a row's figures are of the set itself."""
    name = section["name"]
    source = data.create(name, **arguments(section))
    if name == "furniture" and source.credits().keys() != set(source.class_names):
        raise UserError("This row needs Sweet Home 3D's furniture. For other meshes, use train.")
    for split, size in SPLIT_SIZES.get(name, {}).items():
        if (found := len(source.split(split))) != size:
            raise UserError(
                f"This row needs {name} with its {size:,} {split} images, but this copy has "
                f"{found:,}. Give another data.root=, or use unpoolx train."
            )


def check_first_stage(folder: Path) -> None:
    stored, first = stored_config(folder), folder / FIRST_STAGE
    if stored and stored["first_stage"] and (folder / LAST).exists() and not has_finished(first):
        raise UserError(
            f"A row counts the steps and minutes of both its stages, but {first} holds no "
            "finished run. Put it back, or name another run_dir."
        )


def check_scored(file: Path) -> None:
    """A folder that was copied while it trained can hold files of different moments."""
    metrics = json.loads((file.parent / METRICS).read_text("utf-8"))
    chosen = (metrics["best"] if file.name == BEST else metrics)["step"]
    if (step := checkpoint.read(file)["step"]) != chosen:
        raise UserError(
            f"This row scores step {chosen}, as {METRICS} has it, but {file} is of step {step}. "
            "Put that file back, or name another run_dir."
        )


def _check_init(name: str, wanted: str, given: object) -> None:
    how = f"run `unpoolx reproduce {wanted}`, and give its folder as init=DIR"
    if wanted == AUTHORS_ENET:
        how = "run `unpoolx import source=model-best.net out=FILE.pt`, and give init=FILE.pt"
    origin = "the authors' ENet" if wanted == AUTHORS_ENET else f"the row {wanted}"
    problem = _problem(wanted, absolute(str(given))) if given else "init= is missing"
    if problem:
        raise UserError(f"{name} starts from {origin}, but {problem}. First {how}.")


def _problem(wanted: str, path: Path) -> str | None:
    if not path.exists():
        return f"there is no {path}"
    if wanted == AUTHORS_ENET:
        is_right = path.suffix != ".net" and enet.is_imported(checkpoint.read(path))
        return None if is_right else f"{path} is not what `unpoolx import` writes"
    row, folder = ROWS[wanted], path.parent if path.is_file() else path
    if not (stored := stored_config(folder)):
        return f"{folder} holds no run"
    for change in row.departures(stored):
        return f"{folder} holds another run: that row changes {change}"
    if not has_finished(folder):
        return f"the run in {folder} is not finished"
    return None if checkpoint.locate(path).name == row.scored else f"{path} is not its {row.scored}"


def _check_encoder(row: ZooRow, file: Path) -> None:
    if (name := row.config()["model"]["pretrained"]) is True:
        return  # one of timm's, which refuses a file of another network as it loads
    wanted = VGGWeights.find(name)
    if not file.is_file():
        raise UserError(f"model.pretrained= is for a file of {name}, and there is no {file}.")
    found = VGGWeights.find(file)
    has_norms = any("running_mean" in layer for layer in (found.layers or {}).values())
    if (found.preprocessing, has_norms) != (wanted.preprocessing, "_BN_" in str(wanted.origin)):
        raise UserError(
            f"This row starts from {name}, but {file} is a VGG-16 "
            f"with{'' if has_norms else 'out'} BatchNorm for {found.preprocessing} input."
        )
