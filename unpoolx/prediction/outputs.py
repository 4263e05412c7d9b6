"""Names and writes predictions, so that none takes the place of another or of a user's file."""

import gzip
import json
import os
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from unpoolx.data.formats.nifti import is_volume
from unpoolx.errors import UserError
from unpoolx.files import Author, json_text
from unpoolx.prediction.inputs import VIDEO_SUFFIXES, Inputs, suffix_of

AUTHOR = Author("predict")
SIGNATURE = "unpoolx predict"  # in each output's metadata, so that none is taken for an input


def write_png(file: BinaryIO, image: Image.Image) -> None:
    info = PngInfo()
    info.add_text("Software", SIGNATURE)
    # Photographs barely shrink at a higher level, and take several times as long.
    level = 1 if image.mode == "RGB" else 6
    image.save(file, "PNG", pnginfo=info, compress_level=level, bits=8)


def is_prediction(path: Path) -> bool:
    signature = SIGNATURE.encode()
    with suppress(OSError, EOFError, zlib.error, UserError):
        if not path.is_file():  # a pipe can be read only once
            return False
        if path.suffix == ".tif":
            from unpoolx.data.formats import tiff

            return tiff.software(path) == SIGNATURE
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            if path.suffix == ".mp4":  # its comment comes last
                file.seek(max(path.stat().st_size - 2048, 0))
                return re.search(rb"\xa9cmt.{16}" + signature, file.read(), re.DOTALL) is not None
            start = file.read(2048)
        if is_volume(path):  # `descrip`, in the header of NIfTI-1 or of NIfTI-2
            return any(start.startswith(signature + b"\0", offset) for offset in (148, 240))
        # The text comes first, or after the palette.
        is_png = path.suffix == ".png" and start.startswith(b"\x89PNG")
        return is_png and b"tEXtSoftware\0" + signature in start
    return False


def frame_path(folder: Path, number: int) -> Path:
    return folder / f"{number:06}.png"


def frames_in(folder: Path) -> list[Path]:
    """The files that are named as `frame_path` names them."""
    return sorted(each for each in folder.glob("*.png") if re.fullmatch("[0-9]{6,}", each.stem))


def without_predictions(inputs: Inputs) -> Inputs:
    """Leave out what earlier runs wrote among the images, unless there is nothing else."""
    files = [file for file in inputs.files if not is_prediction(file)]
    return inputs._replace(files=files or inputs.files)


def output_paths(inputs: Inputs, suffixes: Sequence[Mapping[str, str]]) -> list[dict[str, Path]]:
    """For each input, its output in each subfolder that its `suffixes` name.

    Images that share a stem keep their suffix, as in a.jpg.png, and so do videos and volumes among
    themselves. Any clash after that is numbered.
    """
    relative = [file.relative_to(inputs.base) for file in inputs.files]
    relative = [Path(*(part for part in path.parts if part != "..")) for path in relative]
    stems = Counter(map(_stem_key, relative))
    folders = {folder for path in relative for folder in path.parents}
    subfolders = {sub for own in suffixes for sub in own}
    paths, taken = [], {_key(Path(sub, folder)) for sub in subfolders for folder in folders}
    for path, own in zip(relative, suffixes, strict=True):
        stem = _stem(path) if stems[_stem_key(path)] == 1 else path.name
        for number in count(1):
            name = f"{stem}.{number}" if number > 1 else stem
            targets = {sub: Path(sub, path.parent, name + suffix) for sub, suffix in own.items()}
            if taken.isdisjoint(map(_key, targets.values())):
                break
        taken.update(map(_key, targets.values()))
        paths.append(targets)
    return paths


def _stem(path: Path) -> str:
    stem = path.name[: len(path.name) - len(suffix_of(path))]
    return stem if stem.strip(".") else path.name  # a video's folder must not be ".."


def _stem_key(path: Path) -> tuple[str, bool, bool]:
    return _key(path.parent / _stem(path)), suffix_of(path) in VIDEO_SUFFIXES, is_volume(path)


def _key(path: Path) -> str:
    """The same for names that are one file on macOS or Windows."""
    return unicodedata.normalize("NFC", str(path)).casefold()


def require_distinct(targets: Sequence[Path], inputs: Inputs) -> None:
    """Refuse a target that is an input or, through a linked folder, another target."""
    sources, seen = {os.path.realpath(file) for file in inputs.files}, dict[str, Path]()
    for target in targets:
        if (real := os.path.realpath(target)) in sources:
            raise UserError(f"The output {target} is one of the inputs. Choose another out=.")
        if (other := seen.setdefault(real, target)) != target:
            raise UserError(f"The outputs {other} and {target} are one file. Choose another out=.")


def add_classes(path: Path, classes: dict[str, str]) -> None:
    """Each file's class joins those of earlier runs, which stay as their pictures do."""
    with AUTHOR.replacing(path) as file:  # first, so that no other process adds its own meanwhile
        earlier = json.loads(path.read_bytes()) if AUTHOR.wrote(path) else {}
        file.write(json_text(earlier | classes).encode())
