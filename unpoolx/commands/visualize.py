"""unpoolx visualize"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision.transforms.v2.functional as TF
from omegaconf import DictConfig
from PIL import Image, ImageDraw
from torch import Tensor

from unpoolx import models
from unpoolx.api.config import typed_keys
from unpoolx.checkpoints import checkpoint
from unpoolx.checkpoints.checkpoint import Checkpoint
from unpoolx.checks import check_count
from unpoolx.commands.overrides import job_overrides
from unpoolx.data.formats.bands import Bands, as_floats, read_as
from unpoolx.data.images import IMAGE_SUFFIXES
from unpoolx.data.source import SegmentationSource
from unpoolx.engine.batches import spread_evenly
from unpoolx.engine.build import Config, resolved
from unpoolx.engine.distributed import choose_device
from unpoolx.errors import UserError
from unpoolx.files import Author
from unpoolx.limits import limit
from unpoolx.messages import terminal_bar
from unpoolx.models.projection import Projection, Projector
from unpoolx.models.registry import Model

AUTHOR = Author("visualize")
MAX_SIDE = 1024  # a larger image is scaled down: VGG-16's first maps take 256 bytes a pixel
TILE, GAP, LEFT, HEADING = 72, 2, 84, 22  # the picture's layout, in pixels

Reader = Callable[[], Tensor]


def run(config: DictConfig) -> None:
    check_count("top", config.top, limit("top", "visualize"))
    check_count("max_images", config.max_images, limit("max_images", "visualize"))
    out = Path(str(config.out)).expanduser()
    if out.suffix.lower() != ".png" or out.is_dir():
        raise UserError(f"out={out} must name a .png file.")
    plain = resolved(config)
    model, saved = _open_model(plain)
    device = choose_device(config.device)
    projector = Projector(model.to(device), config.layer)
    _check_channels(plain["channels"], projector.channels)

    bands = checkpoint.bands_of(saved) if saved else None
    readers = _files(plain["input"], out, bands) if plain["input"] else _split(plain, saved)
    AUTHOR.require_replaceable(out)
    readers = spread_evenly(readers, config.max_images)
    count = len(readers)
    size = saved["task"]["arguments"].get("size") if saved else None

    def image(index: int) -> Tensor:
        pixels = readers[index]()
        if size is not None:
            pixels = TF.resize(pixels, size)
        elif max(pixels.shape) > MAX_SIDE:
            pixels = TF.resize(pixels, None, max_size=MAX_SIDE)
        return as_floats(pixels.to(device))

    rows = _strongest(projector, image, count, plain["channels"], config.top)
    with AUTHOR.replacing(out) as file:
        _draw(rows, f"{model.name} {config.layer}").save(file, "PNG")
    print(
        f"Wrote {out}: {len(rows)} channels of {config.layer}, searched over {count} "
        f"image{'s' * (count > 1)}. A tile is a receptive field of {projector.field} pixels a side."
    )


def _open_model(config: Config) -> tuple[Model, Checkpoint | None]:
    if bool(config["checkpoint"]) == bool(config["pretrained"]):
        raise UserError(
            "Say what to look at, with one of checkpoint=FILE, such as a run folder's best.pt, "
            "and pretrained=vgg16."
        )
    if config["pretrained"]:
        return models.create("segnet", pretrained=config["pretrained"]), None
    saved = checkpoint.read(config["checkpoint"])
    return checkpoint.build_model(saved), saved


def _check_channels(channels: Any, available: int) -> None:
    listed = isinstance(channels, list)
    numbers = channels if listed else [channels]
    if not numbers or not all(
        type(number) is int and (0 <= number < available if listed else number > 0)
        for number in numbers
    ):
        raise UserError(
            f"channels is how many to show, or a list such as [0,1] of numbers from 0 to "
            f"{available - 1}, not {channels!r}."
        )


def _files(name: str, out: Path, bands: Bands | None) -> list[Reader]:
    path = Path(name).expanduser()
    files = [path]
    if path.is_dir():
        files = [
            file
            for file in sorted(path.rglob("*"))
            if file.suffix.lower() in IMAGE_SUFFIXES
            and file.is_file()
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
            and not AUTHOR.wrote(file)
        ]
    if not files:
        raise UserError(f"The folder {path} holds no images. Give input= an image or a folder.")
    if out.exists() and any(file.exists() and file.samefile(out) for file in files):
        raise UserError(f"out={out} is one of the input images. Name a file outside them.")
    return [functools.partial(read_as, file, 0, bands) for file in files]


def _split(config: Config, saved: Checkpoint | None) -> list[Reader]:
    """The images of the chosen data set, or else of the checkpoint's, or else the built-in one."""
    own = saved or {"data": {"name": "scenes", "arguments": {}}}
    source = checkpoint.reopen_data(own, config["data"], typed_keys(job_overrides()))
    name = source.name
    if not isinstance(source, SegmentationSource):
        raise UserError(f"data={name} is no segmentation set. Choose one, or give input=FOLDER.")
    split = source.split(str(config["split"]))
    if not len(split):
        raise UserError(f"The {config['split']} split of {name} is empty. Choose another split=.")
    return [functools.partial(split.image, index) for index in range(len(split))]


def _strongest(
    projector: Projector,
    image: Callable[[int], Tensor],
    count: int,
    channels: int | list[int],
    top: int,
) -> dict[int, list[Projection]]:
    """For each channel, the projections of its peaks in the `top` images where they are highest."""
    indices = terminal_bar(range(count), "Searching", unit="image", delay=2)
    peaks = [projector.peaks(image(index)) for index in indices]
    heights, images = torch.stack([height for height, _ in peaks]).topk(min(top, count), dim=0)
    if isinstance(channels, int):
        channels = heights.mean(0).argsort(descending=True, stable=True)[:channels].tolist()
    return {
        channel: [
            projector.project(image(index), channel, *peaks[index][1][channel].tolist())
            for index in images[:, channel].tolist()
        ]
        for channel in channels
    }


def _draw(rows: dict[int, list[Projection]], title: str) -> Image.Image:
    """A row for each channel: its projections, then the patches of image that they came from."""
    pitch = TILE + GAP
    half = max(map(len, rows.values())) * pitch + 4 * GAP
    picture = Image.new("RGB", (LEFT + 2 * half, 2 * HEADING + len(rows) * pitch), "white")
    pen = ImageDraw.Draw(picture)
    pen.text((GAP, GAP), title, "black", font_size=14)
    for side, heading in enumerate(("projections", "patches")):
        pen.text((LEFT + side * half, HEADING + GAP), heading, "black", font_size=12)
    for row, (channel, projections) in enumerate(rows.items()):
        y = 2 * HEADING + row * pitch
        pen.text((GAP, y + TILE // 2), f"channel {channel}", "black", anchor="lm", font_size=12)
        for column, (patch, pattern) in enumerate(projections):
            # Zero is grey. A few pixels are far above the rest, and may saturate.
            extent = pattern.abs().flatten().quantile(0.995).clamp(min=pattern.abs().max() / 8)
            shown = 0.5 + 0.5 * pattern / extent.clamp(min=1e-30)
            for side, tile in enumerate((shown, patch)):
                picture.paste(_tile(tile), (LEFT + side * half + column * pitch, y))
    return picture


def _tile(image: Tensor) -> Image.Image:
    tile = TF.to_pil_image(image[: 3 if len(image) >= 3 else 1].clamp(0, 1).cpu())
    enlarging = tile.width < TILE
    return tile.resize((TILE, TILE), Image.Resampling.NEAREST if enlarging else None)
