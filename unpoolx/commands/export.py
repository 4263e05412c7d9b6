"""unpoolx export"""

from pathlib import Path

from omegaconf import DictConfig

from unpoolx.checkpoints import checkpoint
from unpoolx.checks import check_choice, check_count, check_flag, check_size
from unpoolx.data.roots import absolute
from unpoolx.engine.build import Config, resolved
from unpoolx.errors import UserError
from unpoolx.export.export import AUTHOR, export
from unpoolx.export.wrapper import Shape
from unpoolx.limits import limit
from unpoolx.tasks.tiles import FLIPS


def run(config: DictConfig) -> None:
    options = resolved(config)
    out, shape = _check(options)
    export(checkpoint.read(options["checkpoint"]), out, shape, options)


def _check(options: Config) -> tuple[Path, Shape]:
    if not options["checkpoint"]:
        raise UserError("Say what to export: checkpoint=FILE, a run folder, or a shipped name.")
    out = absolute(options["out"] or "")
    if out.is_dir() or out.suffix.lower() not in (".onnx", ".pt2"):
        raise UserError(f"out={options['out']} must name a .onnx or a .pt2 file.")
    AUTHOR.require_replaceable(out)
    check_flag("end_to_end", options["end_to_end"])
    check_flag("int8", options["int8"])
    check_flag("resize", options["resize"])
    check_choice("flips", options["flips"], ("auto", *FLIPS))
    if options["samples"] not in ("auto", 0):
        raise UserError("A file cannot hold Monte Carlo samples. Give samples=0, or leave it out.")
    check_count("max_images", options["max_images"], limit("max_images", "export"))
    if options["int8"] and out.suffix.lower() != ".onnx":
        raise UserError("int8 is for ONNX. Name a .onnx file, or leave out int8=.")
    if options["runtime"] != "onnxruntime" and out.suffix.lower() != ".onnx":
        raise UserError("runtime is for ONNX. Name a .onnx file, or leave out runtime=.")
    size, batch = options["size"], options["batch_size"]
    check_size("size", size)
    if batch is not None:
        check_count("batch_size", batch, limit("batch_size", "export"))
    return out, Shape(batch, size and tuple(size))
