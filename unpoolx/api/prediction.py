"""`unpoolx.predict`"""

import os
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch

from unpoolx.api.calling import library_call
from unpoolx.checks import check_amount, check_choice, check_flag, check_size, check_whole
from unpoolx.data.pairs import first_of
from unpoolx.data.roots import absolute
from unpoolx.engine import ensemble
from unpoolx.engine.build import Config, require_seed, resolved
from unpoolx.engine.distributed import choose_device
from unpoolx.engine.ensemble import Checkpoints
from unpoolx.errors import UserError
from unpoolx.files import WriteError
from unpoolx.messages import log, progress, stderr_log
from unpoolx.models.bayesian_segnet import MAX_SAMPLES, MonteCarlo
from unpoolx.prediction import media, outputs
from unpoolx.prediction.inference import Predictor
from unpoolx.prediction.inputs import STILL_SUFFIXES, VIDEO_SUFFIXES, Inputs, find_images, suffix_of
from unpoolx.prediction.palette import mask_palette
from unpoolx.prediction.reading import Reader
from unpoolx.prediction.renderer import MAIN, Renderer
from unpoolx.tasks.tiles import FLIPS, Tiling

CLASSES = "predicted_classes.json"


def predict(checkpoint: Checkpoints, input: Any, **keys: Any) -> Any:
    """The H x W class indices (a uint8 array) of an image, or an autoencoder's H x W x C output.

    An image is a file, a PIL image, an H x W x C array or a C x H x W tensor, in the type that the
    model was trained on or as floats from 0 to 1. A stack, a volume or a video gives N x H x W.
    A list gives a list, and a folder or a glob pattern a dict by path.
    The keys are those of `unpoolx predict`. With `out`, this writes that command's files instead,
    and returns their folder. Without it, `probabilities=True` returns those, as C x H x W floats.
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
        renderer = _open(options)
        if isinstance(input, list | tuple):
            return [_result(renderer, each, f"Image {k}") for k, each in enumerate(input)]
        if is_path and not Path(options["input"]).expanduser().is_file():
            files = _inputs(options["input"], renderer, in_memory=True).files
            return {file: _result(renderer, file) for file in files}
        return _result(renderer, input)


def _result(renderer: Renderer, image: object, name: str = "The image") -> Any:
    if isinstance(image, str | os.PathLike):
        return media.open_file(Path(image).expanduser(), renderer).result()
    return renderer.result(renderer.reader.from_memory(image, name))


def write_predictions(options: Config) -> Path:
    _check(options)
    if not options["input"]:
        raise UserError("Say which images: input=FILE, input=FOLDER or 'input=photos/*.jpg'.")
    out = absolute(options["out"] or "")
    if not options["out"] or (out.exists() and not out.is_dir()):
        raise UserError(f"out must name a folder for the results, not {options['out']!r}.")
    renderer = _open(options)
    inputs = _inputs(str(options["input"]), renderer)
    writers = [media.open_file(file, renderer, writing=True) for file in inputs.files]
    paths = outputs.output_paths(inputs, [writer.suffixes() for writer in writers])
    plan = [
        (writer, {folder: out / path for folder, path in own.items()})
        for writer, own in zip(writers, paths, strict=True)
    ]
    claims = [writer.claims(targets) for writer, targets in plan]
    outputs.require_distinct([path for paths in claims for path in paths], inputs)
    for writer, claimed in zip(writers, claims, strict=True):
        writer.author.require_replaceable(*claimed)
    if renderer.classifies:
        outputs.AUTHOR.require_replaceable(out / CLASSES)
    if earlier := [own[MAIN] for _, own in plan if MAIN in own and own[MAIN].exists()]:
        log.info(f"Replacing earlier predictions: {first_of(earlier)}")

    done, classes, start = Counter[str](), dict[str, str](), time.monotonic()
    for writer, targets in progress(plan, "file", len(plan)):
        try:
            writer.write(targets)
        except WriteError:
            raise
        except UserError as error:
            stderr_log.warning(f"Skipped: {error}")
            continue
        done[writer.noun] += 1
        name = _printable(writer.file.relative_to(inputs.base))
        for page, label in enumerate(writer.labels):
            classes[f"{name}[{page}]" if len(writer.labels) > 1 else name] = label

    if done:
        if renderer.classifies:
            outputs.add_classes(out / CLASSES, classes)
        extras = [f"{each}/" for each in renderer.folders if each] + [CLASSES] * renderer.classifies
        counts = ", ".join(f"{count} {noun}{'s' * (count > 1)}" for noun, count in done.items())
        log.info(
            f"Predicted {counts} with {renderer.predictor.model.name} in "
            f"{time.monotonic() - start:.1f} s. See {out}"
            + (f", and its {' and '.join(extras)}" if extras else "")
        )
    if unread := len(plan) - done.total():
        raise UserError(f"{unread} of {len(plan)} files could not be read; see above.")
    return out


def _check(options: Config) -> None:
    if not options["checkpoint"]:
        raise UserError("Say which model: checkpoint=FILE, a run folder, or a shipped name.")
    for key in ("overlay", "seams", "probabilities"):
        check_flag(key, options[key])
    check_amount("opacity", options["opacity"], 1)
    check_choice("flips", options["flips"], ("auto", *FLIPS))
    require_seed(options["seed"])
    if options["samples"] != "auto":
        check_whole("samples, unless it is auto,", options["samples"], 0, MAX_SAMPLES)
    if options["size"] != "auto":
        check_size("size, unless it is auto or null,", options["size"])


def _inputs(given: str, renderer: Renderer, in_memory: bool = False) -> Inputs:
    found = find_images(given, STILL_SUFFIXES | VIDEO_SUFFIXES)
    if found.passed_over:
        log.info(f"Passing over what is not named like an image: {first_of(found.passed_over)}")
    inputs = outputs.without_predictions(found)
    if predictions := sorted(set(found.files) - set(inputs.files)):
        log.info(f"Passing over earlier predictions: {first_of(predictions)}")
    # A clip among photos stops nothing, and fills no memory.
    obstacles = {}
    for suffix in sorted(set(map(suffix_of, inputs.files))):
        if reason := media.obstacle(suffix, renderer):
            obstacles[suffix] = reason
        elif in_memory and suffix in VIDEO_SUFFIXES:
            obstacles[suffix] = "Give a video alone, or with out=."
    if files := [file for file in inputs.files if suffix_of(file) not in obstacles]:
        for suffix, reason in obstacles.items():
            left = [file for file in inputs.files if suffix_of(file) == suffix]
            log.info(f"Passing over {first_of(left)}. {reason}")
        return inputs._replace(files=files)
    return inputs


def _open(options: Config) -> Renderer:
    given = {key: options[key] for key in ("size", "samples", "flips") if options[key] != "auto"}
    saved, model = ensemble.read(ensemble.locate(options["checkpoint"]), given, options["seed"])
    margin = options["margin"]
    if margin == "auto":
        margin = options["tile"] // 8 if isinstance(options["tile"], int) else 0
    tiling = Tiling(options["tile"], margin, options["seams"])
    device = choose_device(options["device"])
    if model.task == "generation":
        raise UserError("The generator draws from a class and a view. Use `unpoolx render`.")
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    size, samples, flips = map(
        (saved["task"]["arguments"] | given).get, ("size", "samples", "flips")
    )
    if model.task != "segmentation" and (flips not in (None, "none") or options["probabilities"]):
        raise UserError(f"flips and probabilities are for segmentation, not {model.name}.")
    predictor = Predictor(model, tiling, size, samples, options["seed"], flips or "none")
    if given.get("samples") and not any(isinstance(each, MonteCarlo) for each in model.modules()):
        raise UserError(f"{model.name} draws no samples: bayesian_segnet does. Leave out samples=.")
    colours, palette = saved["data"].get("class_colours", ()), mask_palette(saved)
    wanted = options["overlay"], options["opacity"], "size" in given, options["probabilities"]
    return Renderer(predictor, Reader(saved), colours, palette, *wanted)


def _printable(path: Path) -> str:
    """A file name need not be valid UTF-8, as JSON must."""
    return path.as_posix().encode(errors="backslashreplace").decode()
