"""Exports a checkpoint: converts it, checks the result against the model, and writes it."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from torch import Tensor
from torch.export import ExportedProgram

from unpoolx import data
from unpoolx.checkpoints import checkpoint
from unpoolx.checkpoints.checkpoint import Checkpoint
from unpoolx.checks import check_choice
from unpoolx.data.formats.bands import is_rgb
from unpoolx.data.images import resized
from unpoolx.data.source import MaskedImages
from unpoolx.engine.batches import spread_evenly
from unpoolx.engine.build import Config
from unpoolx.errors import UserError
from unpoolx.export import program
from unpoolx.export.agreement import agreement
from unpoolx.export.wrapper import ExportWrapper, Runner, Shape
from unpoolx.files import Author
from unpoolx.limits import limit
from unpoolx.messages import log, terminal_bar
from unpoolx.models.bayesian_segnet import MonteCarlo
from unpoolx.prediction.inference import in_channels, shrunk
from unpoolx.prediction.inputs import find_images
from unpoolx.prediction.outputs import without_predictions
from unpoolx.prediction.reading import Reader

Batch = Mapping[str, Tensor]

AUTHOR = Author("export")
LEAST_AGREEMENT = 0.95  # in float32. Rounding costs far less, so below this the graph is wrong.
LEAST_IN_A_BATCH = 0.5  # a small one would not show in the total
MAX_PIXELS = limit("batch_size x size", "export")  # in a batch, which the check has to run
MAX_IMAGE_PIXELS = 1 << 20  # an image of the user's is scaled down to this
RESIZING = "resize images by bilinear interpolation with antialias, and scores back without it."
CHECKED = ((2, 75, 101), (1, 96, 128), (3, 9, 6))  # batch, height and width of generated inputs
GROWING = (  # one of these is added where the model branches
    [(2 << k, 64, 64) for k in range(10)],
    [(1, 64 << k, 64) for k in range(9)],
    [(1, 64, 64 << k) for k in range(9)],
    [(1, side, side) for side in range(64, 4097, 64)],
)


def export(saved: Checkpoint, out: Path, shape: Shape, options: Config) -> None:
    """`options` are those of configs/export.yaml."""
    if is_onnx := out.suffix.lower() == ".onnx":
        from unpoolx.export import onnx_file  # needs the optional packages

        check_choice("runtime", options["runtime"], onnx_file.RUNTIMES)
    wrapper = _wrapper(saved, shape, options)
    readers, metadata = _images(wrapper, saved, options), _metadata(wrapper, saved)
    trained_size = saved["task"]["arguments"].get("size")

    def batches(label: str) -> Iterator[Batch]:
        for read in terminal_bar(readers, label, unit="image", delay=2):
            yield _as_batch(wrapper, read(), None if wrapper.seen else trained_size)

    log.info("Tracing with torch.export, which can take a minute.")
    traced = program.capture(wrapper)
    generated = _generated(wrapper, traced)
    if is_onnx:
        model = onnx_file.convert(traced, wrapper)
        content, runner = onnx_file.to_onnx(model, metadata, options["runtime"]), onnx_file.runner
    else:
        content, runner = program.to_program(traced, metadata), program.runner

    on = "generated inputs in float32" if options["int8"] else "generated inputs"
    _verify(wrapper, runner, content, iter(generated), on)
    if options["int8"]:
        from unpoolx.export.quantise import to_int8

        with program.exporting("ONNX Runtime cannot quantise this model on these images."):
            content = to_int8(content, batches("Calibrating"))
    if readers:
        on = f"{len(readers)} image{'s' * (len(readers) > 1)}"
        _verify(wrapper, runner, content, batches("Checking"), on, options["int8"])

    with AUTHOR.replacing(out) as file:
        file.write(content)
    log.info(f"Wrote {out} ({len(content) / 1e6:.2f} MB)")
    for kind, values in {"takes": wrapper.inputs, "gives": wrapper.outputs}.items():
        for name, axes in values.items():
            log.info(f"  {kind} {name}: {' x '.join(map(str, axes))}")
    if not is_rgb(wrapper.bands):
        image = wrapper.describe_image()
        divided = f" divided by {image['divide_by']}" * (image["divide_by"] != 1)
        log.info(f"image holds the files' values{divided}, as {image['dtype']}.")
    if wrapper.seen:
        log.info("Like predict, it runs the model at {}x{}.".format(*wrapper.seen))
    elif trained_size:
        log.info("The model was trained at {}x{}: {}".format(*trained_size, RESIZING))
    if wrapper.flips != "none":
        log.info(f"Like predict, it averages over flips={wrapper.flips}.")


def _wrapper(saved: Checkpoint, shape: Shape, options: Config) -> ExportWrapper:
    """With the settings that `predict` takes from the run."""
    model, task = checkpoint.build_model(saved), saved["task"]["arguments"]
    samples, flips = (
        task.get(key) if options[key] == "auto" else options[key] for key in ("samples", "flips")
    )
    if isinstance(model, MonteCarlo) and samples != 0:
        raise UserError(
            f"predict and eval average {model.name} over random dropout masks, which a file cannot "
            "hold. samples=0 exports one pass without dropout: the same key has them use that too."
        )
    seen = task.get("size") if options["resize"] else None
    bands = checkpoint.bands_of(saved)
    wrapper = ExportWrapper(model, shape, options["end_to_end"], bands, seen, flips or "none")
    if options["runtime"] == "ncnn" and (wrapper.seen or wrapper.flips != "none"):
        raise UserError(
            "ncnn lacks the operators for this run's flips or resizing. Give flips=none and "
            "resize=false, and do them in your program."
        )
    return wrapper


def _generated(wrapper: ExportWrapper, traced: ExportedProgram) -> Sequence[Batch]:
    """Inputs that the model takes: odd, tiny, and past any size at which the trace branched."""
    axes, sizes = (0, 1, 2) if wrapper.end_to_end else (0, 2, 3), list(CHECKED)
    for growing in GROWING:
        places = program.past_branches(traced, [dict(zip(axes, s, strict=True)) for s in growing])
        sizes += [growing[place] for place in sorted(places)]
    examples = (
        wrapper.example(count, (height, width), seed)
        for seed, (count, height, width) in enumerate(sizes)
        if (wrapper.shape.batch or count) * height * width <= MAX_PIXELS
    )
    taken = [inputs for inputs in examples if wrapper.takes(inputs.values())]
    return taken or [wrapper.example(1, program.ROUND_SIZE)]


def _images(
    wrapper: ExportWrapper, saved: Checkpoint, options: Config
) -> list[Callable[[], Tensor]]:
    """Readers of the real images to check and calibrate on, if any are called for."""
    model = wrapper.model
    if options["int8"] and model.task != "segmentation":
        raise UserError(f"int8 is for segmentation, not {model.name}. Leave it out.")
    if options["input"]:
        if model.task == "generation":
            raise UserError("The generator takes no images. Leave out input=.")
        files = without_predictions(find_images(str(options["input"]))).files
        reader = Reader(saved)
        readers = [
            functools.partial(reader.image, file, page)
            for file in spread_evenly(files, options["max_images"])
            for page in range(reader.count_pages(file))
        ]
    elif options["int8"]:
        split = _training_split(saved, options["data"])
        readers = [functools.partial(split.image, index) for index in range(len(split))]
    else:
        return []
    return spread_evenly(readers, options["max_images"])


def _training_split(saved: Checkpoint, changes: Config) -> MaskedImages:
    moved = {key: value for key, value in changes.items() if value is not None}
    try:
        source = data.create(saved["data"]["name"], **saved["data"]["arguments"] | moved)
        return source.split("train")
    except UserError as error:
        raise UserError(
            f"{error}\nint8 is calibrated on the training images. Others like them will do: "
            "give input=FOLDER."
        ) from error


def _as_batch(wrapper: ExportWrapper, image: Tensor, trained_size: list[int] | None) -> Batch:
    batch = wrapper.shape.batch or 1
    if size := wrapper.shape.size or trained_size:
        image = resized(image, size)
    most = MAX_PIXELS // batch
    image = shrunk(image, most if size else min(most, MAX_IMAGE_PIXELS))
    if wrapper.model.task != "segmentation":
        image = in_channels(image, wrapper.channels)
    return wrapper.from_images(image.expand(batch, -1, -1, -1))


def _metadata(wrapper: ExportWrapper, saved: Checkpoint) -> dict[str, str]:
    model = wrapper.model
    facts = {
        "model_arguments": model.arguments,
        "class_names": saved["data"]["class_names"],
        "class_colours": saved["data"].get("class_colours", []),
        "trained_size": (size := saved["task"]["arguments"].get("size")),
        "flips": wrapper.flips,
    }
    if size:
        facts["resizing"] = {
            "in_graph": bool(wrapper.seen),
            "image": {"mode": "bilinear", "antialias": True},
            "scores": {"mode": "bilinear", "antialias": False},
        }
    if model.task != "generation":
        facts["image"] = wrapper.describe_image()
    names = {"model": model.name, "task": model.task, "data": saved["data"]["name"]}
    if "terms" in saved:
        names["terms"] = str(saved["terms"])
    return names | {key: json.dumps(value, ensure_ascii=False) for key, value in facts.items()}


def _verify(
    wrapper: ExportWrapper,
    runner: Callable[[bytes], Runner],
    content: bytes,
    batches: Iterator[Batch],
    on: str,
    int8: bool = False,
) -> None:
    on = f"{on} in int8" if int8 else on
    with program.exporting(f"The export cannot be checked on {on}, so nothing was written."):
        counts = agreement(wrapper, runner(content), batches)
    for name, pairs in counts.items():
        same, total = map(sum, zip(*pairs, strict=True))
        unit = "pixels" if len(wrapper.outputs[name]) > 2 else "images"
        log.info(
            f"{name}: {same / total:.3%} of {total:,} {unit} agree with the torch model, on {on}"
        )
        worst = min(agreeing / count for agreeing, count in pairs)
        if same >= LEAST_AGREEMENT * total and worst >= LEAST_IN_A_BATCH:
            continue
        if not int8:
            raise UserError(
                f"The export does not compute what the model does ({worst:.0%} agree in the worst "
                "batch), so nothing was written. A model that branches on the size of its input "
                "needs size=[H,W] batch_size=N."
            )
        log.warning("Warning: this model loses much in int8. Score the file before you rely on it.")
