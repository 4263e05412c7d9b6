"""`unpoolx.evaluate`"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from unpoolx import data, tasks
from unpoolx.api.calling import library_call
from unpoolx.api.config import typed_keys
from unpoolx.checkpoints.checkpoint import Checkpoint, reopen_data
from unpoolx.checkpoints.held_out import history_of, leave_out_trained
from unpoolx.checks import check_amount, check_choice, check_count, check_flag
from unpoolx.data.class_names import require_same_classes
from unpoolx.data.roots import absolute
from unpoolx.data.source import SegmentationSource, Source
from unpoolx.engine import by_case, ensemble, per_image, run_folder
from unpoolx.engine.build import Config, arguments, place, refuse_interpolations, resolved
from unpoolx.engine.distributed import join_world
from unpoolx.engine.evaluation import Evaluator
from unpoolx.errors import UserError
from unpoolx.files import Author
from unpoolx.limits import limit
from unpoolx.models.registry import Model
from unpoolx.prediction.given_masks import ENCODINGS, GivenMasks
from unpoolx.tasks.task import Scores, Task
from unpoolx.tasks.tiles import FLIPS

AUTHOR = Author("eval")


def evaluate(checkpoint: ensemble.Checkpoints | None = None, **keys: Any) -> Scores:
    """Score a checkpoint, a run folder or shipped weights. Returns what eval's JSON holds.

    The keys are those of `unpoolx eval`, as in `evaluate(run.best, split="val")`. A list of
    checkpoints is an ensemble, and `predictions` is a folder of masks to score in its place.
    """
    with library_call("eval", keys | {"checkpoint": checkpoint}) as (config, overrides):
        return score(config, overrides)


def score(
    config: DictConfig, overrides: list[str], show: Callable[[str], None] = lambda text: None
) -> Scores:
    plain = resolved(config)
    _check(plain)
    paths = ensemble.locate(plain["checkpoint"]) if plain["checkpoint"] else []
    out, table = _outputs(plain, paths)
    changes = plain["task"] | ({} if config.flips == "auto" else {"flips": config.flips})
    saved, model = ensemble.read(paths, changes) if paths else (None, Model())
    segments = model.task == "segmentation"
    for_masks = table or config.predictions or config.distances
    if not segments and (for_masks or config.flips not in ("auto", "none")):
        raise UserError(
            f"per_image, flips, distances and predictions are for segmentation, not {model.task}."
        )

    with join_world(config.device) as world:
        source = _open_data(saved, plain["data"], typed_keys(overrides))
        if config.predictions:
            name, origin = "predictions", config.predictions
            task = _given_masks(source, plain, model)
        else:
            assert saved
            name, origin = model.name, ", ".join(map(str, paths))
            task = _stored_task(saved, source, changes if segments else plain["task"], plain)
        task.scores_images = segments
        place(model, world, channels_last=True)
        workers = world.loader_workers(config.workers)
        evaluator = Evaluator(task, world, config.batch_size, workers, channels_last=True)
        scores, samples = evaluator.score_each(model, str(config.split))
        if segments:
            by_case.add_dice(evaluator, scores, samples)
        if config.distances:
            by_case.add_distances(evaluator, scores, model, config.tolerance)
        show(f"{name} from {origin}\n{evaluator.describe(scores)}")
        scores = {"model": name, "data": source.name, "generated": source.generated} | scores
        if out:
            world.on_main(lambda: AUTHOR.write_json(out, scores))
        if table:
            world.on_main(lambda: per_image.write(AUTHOR, table, evaluator, model, scores, samples))
            show(f"Each image's scores: {table}\nThe worst images: {per_image.sheet_path(table)}")
    return scores


def _check(keys: Config) -> None:
    if not keys["checkpoint"] and not (keys["predictions"] and keys["data"].get("name")):
        raise UserError(
            "Say what to score: checkpoint=FILE, such as a run folder's best.pt; or "
            "predictions=FOLDER with data=."
        )
    check_count("batch_size", keys["batch_size"], limit("batch_size", "eval"))
    for key in ("boundary_f1", "distances"):
        check_flag(key, keys[key])
    check_amount("tolerance", keys["tolerance"])
    check_choice("flips", keys["flips"], ("auto", *FLIPS))
    check_choice("encoding", keys["encoding"], ENCODINGS)
    if keys["predictions"] and (keys["task"] or keys["flips"] != "auto"):
        raise UserError("predictions= are scored as they are. Leave out flips and the task's keys.")


def _outputs(keys: Config, checkpoints: list[Path]) -> tuple[Path | None, Path | None]:
    """The JSON file and the table of each image's scores."""
    out, table = (
        Path(str(keys[k])).expanduser() if keys[k] else None for k in ("out", "per_image")
    )
    if out:
        if out.is_dir() or out.suffix == ".pt" or out.resolve() in map(Path.resolve, checkpoints):
            raise UserError(f"out={out} is a folder or a checkpoint. Name a JSON file.")
        run_folder.require_not_of_a_run(out)
    if table and (table.is_dir() or table.suffix.lower() != ".csv"):
        raise UserError(f"per_image={table} must name a file that ends in .csv.")
    if table and out and out.resolve() in (table.resolve(), per_image.sheet_path(table).resolve()):
        raise UserError(f"out={out} is a file that per_image= writes. Name another JSON file.")
    AUTHOR.require_replaceable(*filter(None, [out, table, table and per_image.sheet_path(table)]))
    return out, table


def _stored_task(saved: Checkpoint, source: Source, changes: Config, keys: Config) -> Task:
    refuse_interpolations("task", saved["task"])
    options = saved["task"]["arguments"] | changes
    if "boundary_f1" in options:
        options["boundary_f1"] = keys["boundary_f1"]
    return tasks.create(saved["task"]["name"], source, **options)


def _given_masks(source: Source, keys: Config, model: Model) -> Task:
    """Beside a checkpoint, on exactly the images that it is scored on."""
    if not isinstance(source, SegmentationSource):
        raise UserError(f"predictions= are masks, and {source.name} has none to compare them with.")
    folder, split = absolute(keys["predictions"]), str(keys["split"])
    leave_out_trained(source, split, history_of(model))
    return GivenMasks(source, folder, split, keys["encoding"], boundary_f1=keys["boundary_f1"])


def _open_data(saved: Checkpoint | None, chosen: Config, typed: set[str]) -> Source:
    """The checkpoint's data set as it was opened for training, or another with its classes."""
    if saved is None:
        return data.create(chosen["name"], **arguments(chosen))
    trained_on, source = saved["data"], reopen_data(saved, chosen, typed)
    require_same_classes(
        trained_on["class_names"], trained_on["name"], source.class_names, source.name
    )
    return source
