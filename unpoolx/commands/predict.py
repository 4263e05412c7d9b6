"""unpoolx predict"""

import sys
import time
from pathlib import Path
from typing import cast

import torch
from omegaconf import DictConfig, OmegaConf
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image
from tqdm import tqdm

from unpoolx.checks import check_amount, check_flag, check_whole
from unpoolx.commands.main import command_line
from unpoolx.data.images import read_image
from unpoolx.data.pairs import first_of
from unpoolx.data.roots import absolute
from unpoolx.deploy import outputs
from unpoolx.deploy.inference import Predictor
from unpoolx.deploy.inputs import Inputs, find_images
from unpoolx.deploy.overlay import overlay, with_palette
from unpoolx.engine import checkpoint
from unpoolx.engine.build import MAX_SEED, Config
from unpoolx.engine.checkpoint import Checkpoint
from unpoolx.engine.world import choose_device
from unpoolx.errors import UserError
from unpoolx.files import write_json
from unpoolx.models.bayesian_segnet import MAX_SAMPLES
from unpoolx.settings import require_size
from unpoolx.tasks.tiles import Tiling

MAIN, OVERLAYS, UNCERTAINTY = "", "overlays", "uncertainty"  # the folders of the output
CLASSES = "predicted_classes.json"


def run(config: DictConfig) -> None:
    options = cast(Config, OmegaConf.to_container(config, resolve=True))
    out = _check(options)
    saved = checkpoint.read(options["checkpoint"])
    predictor = _predictor(saved, options)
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


def _check(options: Config) -> Path:
    """Refuse what is wrong without a model, and return the output folder."""
    if not options["checkpoint"]:
        raise UserError("Say which model: checkpoint=FILE, a run folder, or a shipped name.")
    if not options["input"]:
        raise UserError("Say which images: input=FILE, input=FOLDER or 'input=photos/*.jpg'.")
    out = absolute(options["out"] or "")
    if not options["out"] or (out.exists() and not out.is_dir()):
        raise UserError(f"out must name a folder for the results, not {options['out']!r}.")
    check_flag("overlay", options["overlay"])
    check_amount("opacity", options["opacity"], 1)
    check_whole("seed", options["seed"], 0, MAX_SEED - 1)
    if options["samples"] != "auto":
        check_whole("samples, unless it is auto,", options["samples"], 0, MAX_SAMPLES)
    if options["size"] != "auto":
        require_size("size, unless it is auto or null,", options["size"])
    return out


def _inputs(given: str) -> Inputs:
    found = find_images(given)
    if found.passed_over:
        print(f"Passing over what is not named like an image: {first_of(found.passed_over)}")
    inputs = outputs.without_predictions(found)
    if predictions := sorted(set(found.files) - set(inputs.files)):
        print(f"Passing over earlier predictions: {first_of(predictions)}")
    return inputs


def _predictor(saved: Checkpoint, options: Config) -> Predictor:
    margin = options["margin"]
    if margin == "auto":
        margin = options["tile"] // 8 if isinstance(options["tile"], int) else 0
    tiling, device = Tiling(options["tile"], margin), choose_device(options["device"])
    model = checkpoint.build_model(saved)
    if model.task == "generation":
        render = command_line("render", f"checkpoint={options['checkpoint']}")
        raise UserError(f"The generator draws from a class and a view, not an image. Use: {render}")
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    size, samples = (
        saved["task"]["arguments"].get(key) if options[key] == "auto" else options[key]
        for key in ("size", "samples")
    )
    predictor = Predictor(model, tiling, size, samples, options["seed"])
    if options["samples"] not in ("auto", 0) and not predictor.is_sampling:
        raise UserError(f"{model.name} draws no samples: bayesian_segnet does. Leave out samples=.")
    return predictor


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
