"""Finds the images that a file, a folder or a glob pattern stands for."""

import glob
import os
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from unpoolx.data.formats.nifti import VOLUME_SUFFIXES
from unpoolx.data.images import IMAGE_SUFFIXES
from unpoolx.data.roots import is_litter
from unpoolx.errors import UserError

MAX_FILES = 1_000_000  # looked at, so that an input like / is refused
STILL_SUFFIXES = IMAGE_SUFFIXES | set(VOLUME_SUFFIXES)
VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"}
    | {".ts", ".webm", ".wmv"}
)


class Inputs(NamedTuple):
    base: Path  # the folder whose tree the outputs mirror
    files: list[Path]
    passed_over: Sequence[Path] = ()  # for their suffix


def suffix_of(file: Path) -> str:
    """In lower case, and with both parts of .nii.gz."""
    return ".nii.gz" if file.name.lower().endswith(".nii.gz") else file.suffix.lower()


def find_images(given: str, suffixes: Collection[str] = STILL_SUFFIXES) -> Inputs:
    """A named file is taken whatever its suffix. Folders are searched all the way down."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises for an unknown ~user)
    if path.is_dir():
        if not _may_list(path):
            raise UserError(f"The folder {path} may not be read. Change its permissions.")
        base, found, nothing = path, _walk(path), f"The folder {path} holds no images"
    elif os.path.lexists(path):
        return Inputs(path.parent, [path])
    elif glob.has_magic(given):
        base = _fixed_part(path)
        matches = glob.iglob(str(path.relative_to(base)), root_dir=base, recursive=True)  # noqa: PTH207
        found = (file for match in matches for file in _walk(base / match))
        nothing = f"No image matches {path}"
    else:
        raise UserError(f"There is no file or folder {path}. Check input=.")
    files = list(islice(found, MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise UserError(f"{path} has more than {MAX_FILES:,} files. Give a part of it at a time.")
    images = {file for file in files if suffix_of(file) in suffixes or file.is_dir()}
    if not images:
        raise UserError(f"{nothing}. Their names end in {', '.join(sorted(suffixes))}.")
    return Inputs(base, sorted(images), sorted(set(files) - images))


def _fixed_part(pattern: Path) -> Path:
    """The folder where a pattern starts. One that exists is no pattern, whatever its name holds."""
    folders = reversed(pattern.parents)
    return [Path(), *takewhile(lambda f: f.is_dir() or not glob.has_magic(f.name), folders)][-1]


def _may_list(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)


def _walk(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files at or below `path`, and the folders that may not be read, to be reported.

    Links are followed, but not round a loop.
    """
    if not path.is_dir() or not _may_list(path):
        yield path
    elif (real := path.resolve()) not in above:
        for child in path.iterdir():
            if not is_litter(child):
                yield from _walk(child, (*above, real))
