"""The checkpoint format, which docs/checkpoints.md describes: plain values and tensors only."""

import pickle
import re
import warnings
import zipfile
import zlib
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from unpoolx import data, models, weights
from unpoolx.checkpoints.held_out import TRAINED_ON, history_of, stored_history, with_training_on
from unpoolx.checkpoints.migrations import to_format_2
from unpoolx.data.formats.bands import Bands
from unpoolx.data.source import SegmentationSource, Source
from unpoolx.errors import UserError
from unpoolx.files import Opener, replacing
from unpoolx.models.registry import Model
from unpoolx.recipe_names import weights_name

FORMAT = "unpoolx"
FORMAT_VERSION = 2
TERMS = "terms_of_use"  # the attribute in which a model carries them on to its own checkpoints

Checkpoint = dict[str, Any]


def describe(model: Model, task: dict[str, Any], source: Source) -> Checkpoint:
    """The weights, and all that it takes to use and score them. `task` is that section's config."""
    task_arguments, bands = dict(task), getattr(source, "bands", None)
    return {
        "unpoolx_version": _version(),
        "model": {"name": model.name, "arguments": model.arguments},
        "weights": plain_weights(model),
        "task": {"name": task_arguments.pop("name"), "arguments": task_arguments},
        "data": {
            "name": source.name,
            "arguments": source.arguments,
            "class_names": [str(name) for name in source.class_names],
            "class_colours": [[*map(int, each)] for each in getattr(source, "class_colours", ())],
            "bands": bands and bands._asdict(),
        },
        TRAINED_ON: with_training_on(source, history_of(model)),
    } | ({"terms": vars(model)[TERMS]} if TERMS in vars(model) else {})


def inherit(model: nn.Module, checkpoint: Checkpoint) -> None:
    """What goes with the weights: their terms, and what they were trained on."""
    vars(model)[TRAINED_ON] = stored_history(checkpoint)
    if "terms" in checkpoint:
        vars(model)[TERMS] = checkpoint["terms"]


def bands_of(checkpoint: Checkpoint) -> Bands | None:
    """What the model was trained on. None is 8-bit RGB as a viewer shows it, all that 0.1 read."""
    stored = checkpoint["data"].get("bands")
    return Bands(**stored) if stored else None


def _version() -> str | None:
    with suppress(metadata.PackageNotFoundError):  # a clone that is not installed has none
        return metadata.version("unpoolx")
    return None


def write(path: Path, content: Checkpoint, opener: Opener = replacing) -> None:
    with opener(path) as file:
        torch.save({"format": FORMAT, "format_version": FORMAT_VERSION} | content, file)


def plain_weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}


def locate(name: str | Path) -> Path:
    """The file meant by a path, a run folder or the name of shipped weights."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    for file in ("best.pt", "last.pt"):
        if (path / file).is_file():
            return path / file
    shipped = {file.stem: file for file in Path(weights.__file__).parent.glob("*.pt")}
    if (full := weights_name(str(name))) in shipped:
        return shipped[full]
    problem = (
        f"The folder {path} holds no checkpoint" if path.is_dir() else f"There is no file {path}"
    )
    names = f", or one of the shipped names: {', '.join(sorted(shipped))}" if shipped else ""
    raise UserError(f"{problem}. Give the best.pt or last.pt of a run folder{names}.")


def read(name: str | Path) -> Checkpoint:
    path = locate(name)
    content = _unpack(path)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise _foreign(path)
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(
            f"{path} has checkpoint format {version}, and this unpoolx reads up to format "
            f"{FORMAT_VERSION}. Upgrade unpoolx."
        )
    if version not in (1, FORMAT_VERSION) or not _well_formed(content):
        raise UserError(f"{path} lacks parts of a checkpoint. Use an unedited copy of it.")
    return to_format_2(content) if version == 1 else content


def _unpack(path: Path) -> object:
    with path.open("rb") as file:
        start = file.read(2)
    if start and start != b"PK":
        raise _foreign(path)
    damaged = UserError(
        f"{path} is cut short or damaged. Copy it again, or use the run's other checkpoint."
    )
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # torch.load checks no sums
                raise damaged
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise damaged from error
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        raise _foreign(path) from error


def _foreign(path: Path) -> UserError:
    return UserError(
        f"{path} is not an unpoolx checkpoint. Give the best.pt or last.pt of a run folder. "
        "(VGG-16 weights go in model.pretrained=.)"
    )


def _well_formed(content: Checkpoint) -> bool:
    parts = [content.get(key) for key in ("model", "data", "task")]
    return (
        all(
            isinstance(part, dict)
            and isinstance(part.get("name"), str)
            and isinstance(part.get("arguments"), dict)
            for part in parts
        )
        and isinstance(content.get("weights"), dict)
        and all(isinstance(tensor, Tensor) for tensor in content["weights"].values())
    )


def load_weights(model: Model, checkpoint: Checkpoint) -> None:
    try:
        model.load_state_dict(checkpoint["weights"])
    except RuntimeError as error:
        detail = re.sub(r"\s+", " ", str(error).partition("\n")[2]).strip()[:200]
        raise UserError(f"The checkpoint's weights do not fit {model.name}: {detail}") from error


def build_model(checkpoint: Checkpoint) -> Model:
    arguments = dict(checkpoint["model"]["arguments"])
    # A checkpoint never makes us fetch or open another file.
    if "pretrained" in arguments:
        arguments["pretrained"] = False
    with torch.random.fork_rng(devices=[]):
        model = models.create(checkpoint["model"]["name"], **arguments)
    load_weights(model, checkpoint)
    model.class_names = list(checkpoint["data"].get("class_names", ()))
    inherit(model, checkpoint)
    return model.float().eval()


def reopen_data(checkpoint: Checkpoint, chosen: dict[str, Any], typed: set[str]) -> Source:
    """The set that a config has `chosen`, or else the checkpoint's, with the keys `typed` anew."""
    own, given = checkpoint["data"], dict(chosen)
    if (name := given.pop("name", own["name"])) == own["name"]:
        given = own["arguments"] | {key: given[key] for key in given if f"data.{key}" in typed}
    source = data.create(name, **given)
    if isinstance(source, SegmentationSource) and source.bands is not None:
        source.bands = bands_of(checkpoint)  # read its files as the model takes them
    return source


def load(checkpoint: str | Path) -> Model:
    """The model in a checkpoint file, a run folder or shipped weights: float32, in eval mode."""
    return build_model(read(checkpoint))
