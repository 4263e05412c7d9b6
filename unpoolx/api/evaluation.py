"""`unpoolx.evaluate`"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from unpoolx import data, tasks
from unpoolx.api.calling import library_call
from unpoolx.api.config import typed_keys
from unpoolx.checks import check_choice, check_flag
from unpoolx.data.class_names import require_same_classes
from unpoolx.data.source import SegmentationSource, Source
from unpoolx.engine import checkpoint, per_image, run_folder
from unpoolx.engine.build import Config, arguments, place, refuse_interpolations, resolved
from unpoolx.engine.checkpoint import Checkpoint
from unpoolx.engine.evaluation import Evaluator
from unpoolx.engine.world import join_world
from unpoolx.errors import UserError
from unpoolx.files import Author
from unpoolx.tasks.task import Scores
from unpoolx.tasks.tiles import FLIPS

AUTHOR = Author("eval")


def evaluate(checkpoint: str | os.PathLike[str], **keys: Any) -> Scores:
    """Score a checkpoint, a run folder or shipped weights. Returns what eval's JSON holds.

    The keys are those of `unpoolx eval`, as in `evaluate(run.best, split="val")`.
    """
    with library_call("eval", keys | {"checkpoint": checkpoint}) as (config, overrides):
        return score(config, overrides)


def score(
    config: DictConfig, overrides: list[str], show: Callable[[str], None] = lambda text: None
) -> Scores:
    plain = resolved(config)
    if not config.checkpoint:
        raise UserError("Say what to score: checkpoint=FILE, such as a run folder's best.pt.")
    if not isinstance(config.batch_size, int) or config.batch_size < 1:
        raise UserError(f"batch_size must be a whole number above 0, not {config.batch_size!r}.")
    check_flag("boundary_f1", config.boundary_f1)
    check_choice("flips", config.flips, ("auto", *FLIPS))
    path = checkpoint.locate(config.checkpoint)
    out = Path(config.out).expanduser() if config.out else None
    if out:
        if out.is_dir() or out.suffix == ".pt" or out.resolve() == path.resolve():
            raise UserError(f"out={out} is a folder or a checkpoint. Name a JSON file.")
        run_folder.require_not_of_a_run(out)
    table = Path(str(config.per_image)).expanduser() if config.per_image else None
    if table and (table.is_dir() or table.suffix.lower() != ".csv"):
        raise UserError(f"per_image={table} must name a file that ends in .csv.")
    if table and out and out.resolve() in (table.resolve(), per_image.sheet_path(table).resolve()):
        raise UserError(f"out={out} is a file that per_image= writes. Name another JSON file.")
    AUTHOR.require_replaceable(*filter(None, [out, table, table and per_image.sheet_path(table)]))
    saved = checkpoint.read(path)
    if (table or config.flips not in ("auto", "none")) and saved["task"]["name"] != "segmentation":
        raise UserError(f"per_image and flips are for segmentation, not {saved['task']['name']}.")
    refuse_interpolations("task", saved["task"])
    model = checkpoint.build_model(saved)

    with join_world(config.device) as world:
        options = saved["task"]["arguments"] | plain["task"]
        if "boundary_f1" in options:
            options["boundary_f1"] = config.boundary_f1
        if config.flips != "auto" and model.task == "segmentation":
            options["flips"] = config.flips
        source = _open_data(saved, plain["data"], typed_keys(overrides))
        task = tasks.create(saved["task"]["name"], source, **options)
        task.scores_images = table is not None
        place(model, world, channels_last=True)
        workers = world.loader_workers(config.workers)
        evaluator = Evaluator(task, world, config.batch_size, workers, channels_last=True)
        scores, samples = evaluator.score_each(model, str(config.split))
        show(f"{model.name} from {path}\n{evaluator.describe(scores)}")
        scores = {"model": model.name, "data": source.name, "generated": source.generated} | scores
        if out:
            world.on_main(lambda: AUTHOR.write_json(out, scores))
        if table:
            world.on_main(lambda: per_image.write(AUTHOR, table, evaluator, model, scores, samples))
            show(f"Each image's scores: {table}\nThe worst images: {per_image.sheet_path(table)}")
    return scores


def _open_data(saved: Checkpoint, chosen: Config, typed: set[str]) -> Source:
    """The checkpoint's data set as it was opened for training, or another with its classes."""
    trained_on = saved["data"]
    name, given = chosen.get("name", trained_on["name"]), arguments(chosen)
    if name == trained_on["name"]:
        changes = {key: value for key, value in given.items() if f"data.{key}" in typed}
        given = trained_on["arguments"] | changes
    source = data.create(name, **given)
    if isinstance(source, SegmentationSource) and source.bands is not None:
        source.bands = checkpoint.bands_of(saved)  # read its files as the model takes them
    require_same_classes(trained_on["class_names"], trained_on["name"], source.class_names, name)
    return source
