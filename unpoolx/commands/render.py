"""unpoolx render"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from omegaconf import DictConfig
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

from unpoolx.checkpoints import checkpoint
from unpoolx.checkpoints.checkpoint import Checkpoint
from unpoolx.checks import check_flag, check_number, check_whole
from unpoolx.data.roots import absolute
from unpoolx.engine.build import Config, resolved
from unpoolx.errors import UserError, unknown_choice
from unpoolx.files import Author
from unpoolx.limits import limit
from unpoolx.models.generator import TRANSFORM
from unpoolx.tasks.tiles import to_bytes

AUTHOR = Author("render")
# The lowest and the highest view of each set, in degrees.
ELEVATIONS = dict.fromkeys(("chairs", "toy_chairs", "furniture"), (20, 30)) | {"coil20": (0, 0)}
MAX_LISTED = 30  # class names in a message
BATCH = 12


def run(config: DictConfig) -> None:
    options = resolved(config)
    out = absolute(options["out"] or "")
    turning = out.suffix.lower() == ".gif"
    if out.is_dir() or not (turning or out.suffix.lower() == ".png"):
        raise UserError(f"out={options['out']} must be a .png for a view, or a .gif for a turn.")
    _check(options, turning)
    AUTHOR.require_replaceable(out)
    saved = checkpoint.read(options["checkpoint"])
    model = checkpoint.build_model(saved)
    if model.task != "generation":
        raise UserError(f"{model.name} is no generator. Give it images with `unpoolx predict`.")

    elevation = _elevation(options["elevation"], saved["data"]["name"])
    count = options["frames"] if turning else 1
    azimuths = [(options["azimuth"] + 360 * frame / count) % 360 for frame in range(count)]
    views = torch.tensor([[azimuth, elevation] for azimuth in azimuths])
    identity = _identity(options["object"], saved["data"]["class_names"])
    transform = _transform(options["transform"], saved)

    frames: list[Image.Image] = []
    for view in views.split(BATCH):
        with torch.no_grad():
            image, mask = model(
                identity.expand(len(view), -1), view, transform.expand(len(view), -1)
            )
        if options["transparent"]:  # the image is on black, so its colours are times the mask
            image = torch.cat([image / mask.clamp(1 / 255, 1), mask], 1)
        frames += map(to_pil_image, to_bytes(image))
    with AUTHOR.replacing(out) as file:
        if turning:
            pauses = _pauses(options["seconds"], count)
            frames[0].save(
                file, "GIF", save_all=True, append_images=frames[1:], duration=pauses, loop=0
            )
        else:
            frames[0].save(file, "PNG")
    shown = f"{count} views" if turning else f"azimuth {azimuths[0]:g}"
    print(f"Wrote {out}: {shown}, elevation {elevation:g}.")


def _check(options: Config, turning: bool) -> None:
    if not options["checkpoint"]:
        raise UserError("Say which generator: checkpoint=FILE, a run folder, or a shipped name.")
    if not isinstance(options["transform"], dict):
        raise UserError("Set the transformation part by part, as in transform.zoom=0.2.")
    for name in options["transform"].keys() - set(TRANSFORM):
        raise unknown_choice("transformation", name, TRANSFORM)
    numbers = {"azimuth": (options["azimuth"], -1e6, 1e6), "seconds": (options["seconds"], 0, 600)}
    numbers |= {
        f"transform.{name}": (options["transform"].get(name), -10, 10) for name in TRANSFORM
    }
    if options["elevation"] != "auto":
        numbers["elevation"] = (options["elevation"], -360, 360)
    for key, (value, above, below) in numbers.items():
        check_number(key, "null" if value is None else value, above=above, below=below)
    check_whole("frames", options["frames"], 2, limit("frames", "render"))
    check_flag("transparent", options["transparent"])
    if turning and options["transparent"]:
        raise UserError("A GIF has no alpha channel. Leave out transparent=, or write a .png.")


def _elevation(chosen: float | str, data: str) -> float:
    lowest, highest = ELEVATIONS.get(data, (0, 0))
    if isinstance(chosen, str):  # auto
        return lowest
    if data in ELEVATIONS and not lowest <= chosen <= highest:
        _warn_unseen("elevation", chosen, lowest, highest)
    return chosen


def _transform(chosen: Config, saved: Checkpoint) -> Tensor:
    task = saved["task"]["arguments"]
    for name in TRANSFORM:
        limit = task.get("augment", 1) * (task.get("ranges") or {}).get(name, 0)
        if abs(chosen[name]) > limit:
            _warn_unseen(f"transform.{name}", chosen[name], -limit, limit)
    return torch.tensor([float(chosen[name]) for name in TRANSFORM])


def _warn_unseen(key: str, value: float, lowest: float, highest: float) -> None:
    seen = f"{highest:g}" if lowest == highest else f"{lowest:g} to {highest:g}"
    print(f"Warning: training ended with only {key} {seen}, so {value:g} may be drawn badly.")


def _pauses(seconds: float, frames: int) -> list[int]:
    """Milliseconds that add up to `seconds`, though a GIF counts in hundredths of a second."""
    ends = [10 * round(100 * seconds * frame / frames) for frame in range(frames + 1)]
    return [max(end - start, 20) for start, end in pairwise(ends)]  # browsers slow shorter ones


def _identity(chosen: object, names: Sequence[str]) -> Tensor:
    """The weight of each class."""
    weights = torch.zeros(len(names))
    for each in chosen if isinstance(chosen, list) and chosen else [chosen]:
        if type(each) is int and 0 <= each < len(names):
            weights[each] += 1
        elif str(each) in names:
            weights[names.index(str(each))] += 1
        else:
            listed = ", ".join(names[:MAX_LISTED]) + (", ..." if len(names) > MAX_LISTED else "")
            raise UserError(
                f"This generator knows no object {each!r}. Give an index from 0 to "
                f"{len(names) - 1}, or a name: {listed}."
            )
    return weights / weights.sum()
