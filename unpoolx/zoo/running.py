"""Runs one row in its folder, and leaves its result and pictures there."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from unpoolx.checkpoints import checkpoint
from unpoolx.comparison import records
from unpoolx.comparison.records import RECORD, portable
from unpoolx.engine import run_folder
from unpoolx.engine.build import Config, resolved
from unpoolx.engine.distributed import choose_device
from unpoolx.errors import UserError
from unpoolx.files import Reports, write_json
from unpoolx.zoo import environment, guards, scoring, study
from unpoolx.zoo.records import Result
from unpoolx.zoo.rows import ROWS, ZooRow, names_of, row_name
from unpoolx.zoo.scoring import AUTHOR

CAMVID_TERMS = (
    "Trained on CamVid (Brostow, Fauqueur and Cipolla; split by Badrinarayanan, Kendall and "
    "Cipolla), which is for non-commercial use."
)
MAX_CURVE_POINTS = 40

Command = Callable[..., None]  # runs one by its name, with a list of arguments and its hooks


@dataclass(frozen=True)
class RowRun:
    """A row in a folder. Its files are named after it."""

    name: str
    folder: Path
    part: tuple[str, int] | None = None  # of a study: the condition and the draw

    @classmethod
    def under(cls, home: Path, given: str) -> "RowRun":
        """In the folder of the given name, or else in one that the row has under its other name."""
        name = row_name(given)
        folders = [home / each for each in (given, *names_of(name))]
        return cls(name, next(filter(Path.exists, folders), folders[0]))

    @property
    def stem(self) -> str:
        """A result under the row's short form stands, so that test is not scored again."""
        stored = (each for each in names_of(self.name) if (self.folder / f"{each}.json").exists())
        return next(stored, self.name)

    @property
    def row(self) -> ZooRow:
        return ROWS[self.name].condition(*self.part) if self.part else ROWS[self.name]

    def of_condition(self, condition: str, draw: int) -> "RowRun":
        return RowRun(self.name, self.folder / condition / f"draw_{draw}", (condition, draw))

    @property
    def result(self) -> Path:
        return self.folder / f"{self.stem}.json"

    @property
    def weights(self) -> list[Path]:
        return [self.folder / f"{self.stem}.pt"] * self.row.ships

    @property
    def pictures(self) -> list[Path]:
        return [self.picture(kind) for kind in self.row.pictures]

    def picture(self, kind: str) -> Path:
        return self.folder / f"{self.stem}_{kind}.png"

    @property
    def reports(self) -> Reports:
        has_runs = any(self.folder.rglob(run_folder.CONFIG)) or any(self.folder.rglob(RECORD))
        return Reports(AUTHOR, self.result, self.pictures + self.weights, has_runs)


def reproduce(run: RowRun, given: dict[str, str], busy: bool, run_command: Command) -> Result:
    """Train or resume, and score. `given` are the user's keys."""
    with run_folder.locked(run.folder):
        overrides = guards.checked_overrides(run.name, run.row, run.folder, given)
        files = [run.result, *run.pictures, *run.weights]
        if guards.has_finished(run.folder) and all(map(Path.exists, files)):
            return json.loads(run.result.read_text("utf-8"))  # test is scored only once
        run.reports.require_replaceable()
        if run.row.conditions:
            return _study(run, lambda part: reproduce(part, given, busy, run_command))
        stored = guards.stored_config(run.folder)
        device = given.get("trainer.device", stored["trainer"]["device"] if stored else "auto")
        machine = environment.hardware(choose_device(device))
        about = environment.of_run(run.folder, machine, busy)
        keep = partial(write_json, run.folder / environment.FILE)
        command = partial(run_command, on_start=partial(keep, dict(about)))
        about.pop("finished", None)
        result = about | (_compare if run.row.compares else _train)(run, command, overrides)
        if run.row.compares:  # every command times the decoders afresh
            result["timed_on"] = machine + (", busy with other work" if busy else "")
        keep(about | {"finished": True})
        AUTHOR.write_json(run.result, result)
    return result


def _train(run: RowRun, command: Command, overrides: list[str]) -> Result:
    row, folder = run.row, run.folder
    guards.check_first_stage(folder)
    started = (folder / run_folder.CONFIG).exists()
    start = [f"resume={folder}"] if started else [*row.overrides, f"run_dir={folder}"]
    command("train", [*start, *overrides], caller_scores=True)
    if not guards.has_finished(folder):
        raise UserError("The run is not finished, so it is not scored. Repeat this command.")
    guards.check_scored(folder / row.scored)
    run.reports.make_room()

    config, stages = resolved(run_folder.read_config(folder)), records.stages(folder)
    result = {
        "config": portable(config) | ({"init": row.init} if row.init else {}),
        "steps": sum(stage["step"] for stage in stages),
        "seconds": round(sum(stage["seconds"] for stage in stages), 1),
        "curves": [_thinned(stage["history"]) for stage in stages],
    }
    if not row.ships:
        return result | scoring.score(row, folder / row.scored, config, run.picture)
    (small,) = run.weights
    ship(folder / row.scored, small, portable(config))
    result |= scoring.score(row, small, config, run.picture)
    scored = checkpoint.read(small) | {"test_scores": result["scores"]}
    checkpoint.write(small, scored, AUTHOR.replacing)
    return result


def _compare(run: RowRun, command: Command, overrides: list[str]) -> Result:
    row, folder = run.row, run.folder
    command("compare", [*row.overrides, f"run_dir={folder}", "show_inputs=false", *overrides])
    run.reports.make_room()
    for kind in row.pictures:
        if (picture := folder / f"{kind}.png").exists():  # outputs take weights, which may be gone
            with AUTHOR.replacing(run.picture(kind)) as copy:
                copy.write(picture.read_bytes())
    summary = json.loads((folder / "comparison.json").read_text("utf-8"))
    runs = [each["runs"][0] for each in summary["rows"]]
    homes = {folder / each.partition("/")[0] for each in runs}  # which hold the search's runs too
    done = {file.parent: records.read(file.parent) for home in homes for file in home.rglob(RECORD)}
    first = done[folder / runs[0]]
    assert first
    return {
        "config": first.config,
        "seeds": row.config()["seeds"],
        "steps": first.steps,
        "seconds": round(sum(each.seconds for each in done.values() if each), 1),
        "comparison": summary,
    }


def _study(run: RowRun, finish: Callable[[RowRun], Result]) -> Result:
    done: dict[str, list[Result]] = {name: [] for name in run.row.conditions}
    for draw, name in product(range(run.row.draws), done):
        done[name].append(finish(run.of_condition(name, draw)))
    result = study.summary(done, run.row.score)
    run.reports.make_room()
    with AUTHOR.replacing(run.picture("errors")) as out:
        study.save_plot(out, result)
    AUTHOR.write_json(run.result, result)
    return result


def ship(source: Path, path: Path, config: Config) -> None:
    """Store a checkpoint with its recipe, and its convolutions in half precision."""
    saved = checkpoint.read(source)
    saved["weights"] = {key: t.half() if t.ndim > 1 else t for key, t in saved["weights"].items()}
    saved["data"] = portable(saved["data"])
    checkpoint.write(path, saved | {"recipe": config, "terms": CAMVID_TERMS}, AUTHOR.replacing)


def _thinned(history: list[Any]) -> list[Any]:
    return history[:: -max(1, len(history) // MAX_CURVE_POINTS)][::-1]
