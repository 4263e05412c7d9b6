"""`unpoolx.predict`"""

import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from unpoolx.api.calling import library_call
from unpoolx.checks import check_amount, check_flag, check_whole
from unpoolx.data.images import MAX_PIXELS, orientation, read_image, to_pil_image, to_rgb, turn
from unpoolx.data.pairs import first_of
from unpoolx.data.roots import absolute
from unpoolx.deploy import outputs
from unpoolx.deploy.inference import Predictor
from unpoolx.deploy.inputs import Inputs, find_images
from unpoolx.deploy.overlay import overlay, with_palette
from unpoolx.engine import checkpoint
from unpoolx.engine.build import MAX_SEED, Config, resolved
from unpoolx.engine.checkpoint import Checkpoint
from unpoolx.engine.world import choose_device
from unpoolx.errors import UserError
from unpoolx.files import write_json
from unpoolx.models.bayesian_segnet import MAX_SAMPLES
from unpoolx.settings import require_size
from unpoolx.tasks.tiles import Tiling

MAIN, OVERLAYS, UNCERTAINTY = "", "overlays", "uncertainty"  # the folders of the output
CLASSES = "predicted_classes.json"


def predict(checkpoint: str | os.PathLike[str], input: Any, **keys: Any) -> Any:
    """The H x W class indices (a uint8 array) of an image, or an autoencoder's H x W x C output.

    An image is a file, a PIL image, an H x W x 3 array or a 3 x H x W tensor, of bytes or of floats
    from 0 to 1. A list of them gives a list, and a folder or a glob pattern a dict by path.
    The keys are those of `unpoolx predict`. With `out`, this writes that command's files instead,
    and returns their folder.
    """
    is_path = isinstance(input, str | os.PathLike)
    keys |= {"checkpoint": checkpoint, "input": input if is_path else None}
    if (out := keys.pop("out", None)) is not None:
        if not is_path:
            raise UserError("out is for files. Leave it out, and save the array that you get.")
        keys["out"] = out
    with library_call("predict", keys) as (config, _):
        options = resolved(config)
        if out is not None:
            return write_predictions(options)
        _check(options)
        predictor, _saved = _open(options)
        if isinstance(input, list | tuple):
            return [_result(predictor, each) for each in input]
        if is_path and not Path(options["input"]).expanduser().is_file():
            return {file: _result(predictor, file) for file in _inputs(options["input"]).files}
        return _result(predictor, input)


def _result(predictor: Predictor, image: object) -> np.ndarray | int:
    pixels = _as_rgb(image)
    if predictor.model.task == "segmentation":
        return predictor.segment(pixels)[0].numpy()
    if not predictor.model.arguments.get("reconstruct", True):
        return predictor.classify(pixels)
    return predictor.reconstruct(pixels).permute(1, 2, 0).numpy()


def _as_rgb(image: object) -> Tensor:
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image).expanduser())
    if isinstance(image, Image.Image):
        return to_rgb(turn(image, orientation(image)), "The image")
    if isinstance(image, Tensor):
        pixels = image.detach().cpu()
        pixels = pixels.float() if pixels.is_floating_point() else pixels  # NumPy has no bfloat16
        array = (pixels.movedim(0, -1) if pixels.ndim == 3 and len(pixels) <= 4 else pixels).numpy()
    elif isinstance(image, np.ndarray):
        array = image
    else:
        raise UserError(f"An image is a path, a PIL image or an array, not {type(image).__name__}.")
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise UserError(
            "An image is an H x W x 3 array or a 3 x H x W tensor, or H x W if it is grey. This "
            f"one has the shape {list(image.shape)}. Give several as a list."
        )
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise UserError(f"The image has more than the limit of {MAX_PIXELS:,} pixels.")
    if array.dtype.kind == "f" and 0 <= array.min() <= array.max() <= 1:
        array = np.rint(array * 255).astype(np.uint8)
    if array.dtype not in (np.uint8, np.uint16):
        raise UserError(
            f"The image has {array.dtype} values from {array.min()} to {array.max()}, so its "
            "brightness scale is unknown. Give uint8, uint16, or floats from 0 to 1."
        )
    array = np.atleast_3d(array >> 8 if array.dtype == np.uint16 else array)[..., :3]
    return torch.from_numpy(array.astype(np.uint8)).permute(2, 0, 1).expand(3, -1, -1).contiguous()


def write_predictions(options: Config) -> Path:
    _check(options)
    if not options["input"]:
        raise UserError("Say which images: input=FILE, input=FOLDER or 'input=photos/*.jpg'.")
    out = absolute(options["out"] or "")
    if not options["out"] or (out.exists() and not out.is_dir()):
        raise UserError(f"out must name a folder for the results, not {options['out']!r}.")
    predictor, saved = _open(options)
    model, folders = predictor.model, _folders(predictor, options)
    inputs = _inputs(str(options["input"]))
    names = outputs.output_names(inputs, folders)
    outputs.require_replaceable([out / sub / name for name in names for sub in folders], inputs)
    classifies = model.task == "reconstruction" and model.arguments["num_classes"] > 0
    classes = outputs.earlier_classes(out / CLASSES) if classifies else {}
    if earlier := [out / name for name in names if MAIN in folders and (out / name).exists()]:
        print(f"Replacing earlier predictions: {first_of(earlier)}")

    unread, start = 0, time.monotonic()
    interval = 0.2 if sys.stderr.isatty() else 30
    files = tqdm(inputs.files, leave=False, unit="image", delay=1, mininterval=interval)
    for file, name in zip(files, names, strict=True):
        try:
            image = read_image(file)
        except UserError as error:
            tqdm.write(f"Skipped: {error}", sys.stderr)
            unread += 1
            continue
        pictures = _pictures(predictor, image, folders, saved, options["opacity"])
        for folder, picture in zip(folders, pictures, strict=True):
            outputs.write_png(out / folder / name, picture)
        if classifies:
            label = saved["data"]["class_names"][predictor.classify(image)]
            classes[_printable(file.relative_to(inputs.base))] = label

    if done := len(names) - unread:
        if classifies:
            write_json(out / CLASSES, classes)
        extras = [f"{folder}/" for folder in folders if folder] + [CLASSES] * classifies
        print(
            f"Predicted {done} image{'s' * (done > 1)} with {model.name} in "
            f"{time.monotonic() - start:.1f} s. See {out}"
            + (f", and its {' and '.join(extras)}" if extras else "")
        )
    if unread:
        raise UserError(f"{unread} of {len(names)} files could not be read; see above.")
    return out


def _check(options: Config) -> None:
    if not options["checkpoint"]:
        raise UserError("Say which model: checkpoint=FILE, a run folder, or a shipped name.")
    check_flag("overlay", options["overlay"])
    check_amount("opacity", options["opacity"], 1)
    check_whole("seed", options["seed"], 0, MAX_SEED - 1)
    if options["samples"] != "auto":
        check_whole("samples, unless it is auto,", options["samples"], 0, MAX_SAMPLES)
    if options["size"] != "auto":
        require_size("size, unless it is auto or null,", options["size"])


def _inputs(given: str) -> Inputs:
    found = find_images(given)
    if found.passed_over:
        print(f"Passing over what is not named like an image: {first_of(found.passed_over)}")
    inputs = outputs.without_predictions(found)
    if predictions := sorted(set(found.files) - set(inputs.files)):
        print(f"Passing over earlier predictions: {first_of(predictions)}")
    return inputs


def _open(options: Config) -> tuple[Predictor, Checkpoint]:
    saved = checkpoint.read(options["checkpoint"])
    margin = options["margin"]
    if margin == "auto":
        margin = options["tile"] // 8 if isinstance(options["tile"], int) else 0
    tiling, device = Tiling(options["tile"], margin), choose_device(options["device"])
    model = checkpoint.build_model(saved)
    if model.task == "generation":
        raise UserError("The generator draws from a class and a view. Use `unpoolx render`.")
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    size, samples = (
        saved["task"]["arguments"].get(key) if options[key] == "auto" else options[key]
        for key in ("size", "samples")
    )
    predictor = Predictor(model, tiling, size, samples, options["seed"])
    if options["samples"] not in ("auto", 0) and not predictor.is_sampling:
        raise UserError(f"{model.name} draws no samples: bayesian_segnet does. Leave out samples=.")
    return predictor, saved


def _folders(predictor: Predictor, options: Config) -> list[str]:
    """Where an image's pictures go, in the order of `_pictures`."""
    if predictor.model.task == "reconstruction":
        return [MAIN] if predictor.model.arguments.get("reconstruct", True) else []
    wanted = {MAIN: True, OVERLAYS: options["overlay"], UNCERTAINTY: predictor.is_sampling}
    return [folder for folder, is_wanted in wanted.items() if is_wanted]


def _pictures(
    predictor: Predictor, image: Tensor, folders: list[str], saved: Checkpoint, opacity: float
) -> list[Image.Image]:
    if predictor.model.task == "reconstruction":
        return [to_pil_image(predictor.reconstruct(image)) for _ in folders]
    indices, *uncertainty = map(to_pil_image, predictor.segment(image))
    pictures = [with_palette(indices, saved["data"]["class_colours"])]
    if OVERLAYS in folders:
        names = saved["data"]["class_names"]
        pictures.append(overlay(to_pil_image(image), pictures[0], names, opacity))
    return pictures + uncertainty


def _printable(path: Path) -> str:
    """A file name need not be valid UTF-8, as JSON must."""
    return path.as_posix().encode(errors="backslashreplace").decode()
