"""The folder that a run keeps its files in. No run ever takes over another's."""

import errno
import itertools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from unpoolx.engine.interpolation import without_resolvers
from unpoolx.errors import UserError
from unpoolx.files import is_open_as, json_text, keep_copies, write_text

CONFIG, METRICS, LAST, BEST = "config.yaml", "metrics.json", "last.pt", "best.pt"
SPEC, CREDITS = "data_spec.yaml", "credits.json"
SPLITS, FIRST_STAGE, LOCK, RUNS = "splits.json", "first_stage", ".lock", Path("runs")

_holders: dict[tuple[int, Path], int] = {}  # the thread that holds each folder in each process


def fresh_folder(label: str) -> Path:
    """A new folder under runs/. Making it is the claim, so simultaneous runs get one each."""
    stem = f"{label}_{datetime.now():%Y-%m-%d_%H-%M-%S}"
    for attempt in itertools.count(1):
        folder = RUNS / (stem if attempt == 1 else f"{stem}_{attempt}")
        try:
            folder.mkdir(parents=True)
            break
        except FileExistsError:
            if not folder.parent.is_dir():
                raise
    return folder


def require_unused(folder: Path) -> None:
    if any((folder / name).exists() for name in (CONFIG, METRICS, LAST, BEST)):
        raise UserError(
            f"{folder} already holds a run, which is left as it is. Continue it with resume= in "
            "place of run_dir=, or name another folder."
        )
    for path in filter(os.path.lexists, (folder / SPLITS, folder / SPEC)):
        raise UserError(f"A run would replace {path}. Move it, or name another folder.")


def require_not_of_a_run(out: Path) -> None:
    """Refuse an output that would take the place of a file that a run needs."""
    real = out.resolve()
    if real.name in (CONFIG, METRICS, SPLITS, SPEC, LOCK) and any(
        (real.parent / name).exists() for name in (LAST, BEST, FIRST_STAGE, LOCK)
    ):
        raise UserError(f"out={out} belongs to the run in {real.parent}. Name another file.")


@contextmanager
def locked(folder: Path | None, label: str = "run") -> Iterator[Path]:
    """Keep other processes and threads out of `folder`, or of a fresh one.

    Take this before reading anything there. It leaves no trace, not even an empty folder.
    """
    place = folder or RUNS
    if place.exists() and not place.is_dir():
        raise UserError(f"run_dir {place} is a file. Name a new or empty folder.")
    made = [each for each in (place, *place.parents) if not each.exists()]
    if folder is None:
        folder = fresh_folder(label)
        made.insert(0, folder)
    key, thread = (os.getpid(), folder.resolve()), threading.get_ident()
    if _holders.get(key) == thread:
        yield folder
        return
    if _holders.setdefault(key, thread) != thread:  # the system's lock is for a whole process
        raise UserError(f"Another thread is training in {folder}.")
    try:
        with _locked_file(folder):
            yield folder
    finally:
        del _holders[key]
        for each in made:
            with suppress(OSError):
                each.rmdir()


@contextmanager
def _locked_file(folder: Path) -> Iterator[None]:
    """The system frees the lock however this process ends."""
    path = folder.absolute() / LOCK
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        is_new = not path.exists()
        with path.open("a") as file:
            if sys.platform != "win32":
                import fcntl

                try:
                    # Not flock: loader workers would inherit that, and hold it after a kill -9.
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError as error:  # other errors mean a file system that has no locks
                    if error.errno in (errno.EACCES, errno.EAGAIN):
                        raise UserError(f"Another process is training in {folder}.") from error
            if not is_open_as(path, file.fileno()):
                continue
            try:
                yield
            finally:
                if is_new:
                    with suppress(OSError):
                        path.unlink()
            return


def write_config(folder: Path, config: DictConfig) -> None:
    """A resumed run takes over the stored values, but not a user's comments."""
    path = folder / CONFIG
    if path.exists() and path.read_text("utf-8") != OmegaConf.to_yaml(OmegaConf.load(path)):
        keep_copies(path)
    write_text(path, OmegaConf.to_yaml(config))


def write_splits(folder: Path, listing: object) -> None:
    path, text = folder / SPLITS, json_text(listing)
    if path.exists() and path.read_bytes() != text.encode():
        keep_copies(path)
    write_text(path, text)


def write_once(path: Path, text: str) -> None:
    """For a file that a resumed run does not read, and that a user may have edited."""
    if not path.exists():
        write_text(path, text)


def find_run(path: str) -> Path:
    """The run folder that `path` is, or is a checkpoint of."""
    folder = Path(path).expanduser()
    if folder.is_file():
        folder = folder.parent
    if not (folder / CONFIG).is_file():
        raise UserError(
            f"Cannot resume {path}: there is no {CONFIG} in {folder}. Give a run folder, or use "
            "init= to start a new run from a checkpoint."
        )
    return folder


def read_config(folder: Path) -> DictConfig:
    """The run's config as data: its keys may refer to each other, but no resolver will run."""
    try:
        stored = OmegaConf.to_container(OmegaConf.load(folder / CONFIG))
    except (YAMLError, OmegaConfBaseException, UnicodeError, RecursionError) as error:
        raise UserError(f"{folder / CONFIG} is not valid YAML: {error}") from error
    sections = ("model", "data", "task", "trainer")
    if not isinstance(stored, dict) or not all(isinstance(stored.get(s), dict) for s in sections):
        raise UserError(f"{folder / CONFIG} is not the config of an unpoolx run.")
    for key in ("hydra", "defaults"):  # these would configure Hydra
        stored.pop(key, None)
    return OmegaConf.create(without_resolvers(stored))
