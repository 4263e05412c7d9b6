"""Scores a row's checkpoint on the test split, and draws its pictures."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torchvision.transforms.v2.functional import to_pil_image

from unpoolx import data, tasks
from unpoolx.checkpoints import checkpoint
from unpoolx.data.roots import is_location
from unpoolx.engine.build import Config, arguments, place
from unpoolx.engine.distributed import join_world
from unpoolx.engine.evaluation import Evaluator
from unpoolx.engine.precision import full_float32
from unpoolx.files import Author
from unpoolx.messages import log
from unpoolx.tasks.pictures import panel
from unpoolx.tasks.segmentation import Segmentation
from unpoolx.tasks.task import Task
from unpoolx.zoo import confidence
from unpoolx.zoo.records import Result
from unpoolx.zoo.rows import ZooRow

AUTHOR = Author("reproduce")
BATCH_SIZE = 4  # eval's, so that it gives the same figures
SHOWN = 4


@torch.no_grad()
@full_float32()
def score(row: ZooRow, file: Path, config: Config, picture: Callable[[str], Path]) -> Result:
    """`config` is the run's, and `picture` gives the file for each of the row's pictures."""
    saved = checkpoint.read(file)
    model = checkpoint.build_model(saved)
    locations = {key: value for key, value in config["data"].items() if is_location(key)}
    source: Any = data.create(saved["data"]["name"], **saved["data"]["arguments"] | locations)

    def make_task(**changes: Any) -> Task:
        options = arguments(config["task"])
        if model.task != "segmentation":
            return tasks.create(model.task, source, **options)
        kind = confidence.WithConfidence if row.samples else Segmentation
        options.update(changes, boundary_f1=True)
        return kind(source, **options)

    with join_world(config["trainer"]["device"]) as world:
        place(model, world, channels_last=True)
        workers = world.loader_workers(config["trainer"]["workers"])
        task = make_task(samples=None)  # the model's own number, however the run validated
        evaluator = Evaluator(task, world, BATCH_SIZE, workers, channels_last=True)
        about = {"model": model.name, "data": source.name, "generated": source.generated}
        scores = about | evaluator.score(model, "test")
        log.info(evaluator.describe(scores))
        result = {"chosen_step": saved["step"], "scores": scores}
        if credits := source.credits():
            result["credits"] = credits
        if model.task == "segmentation":
            result["confusion"] = scores.pop("confusion")
            outputs = evaluator.task.outputs(model, evaluator.showcase("test", SHOWN))
            pictures = {"outputs": panel(outputs)}
        else:
            pictures = evaluator.pictures(model, "val")
        if row.samples:
            evaluator.task = make_task(samples=0)
            averaged = result["weight_averaging"] = evaluator.score(model, "test")
            curves = {"sampling": scores["confidence"], "weight averaging": averaged["confidence"]}
            with AUTHOR.replacing(picture("confidence")) as out:
                confidence.save_plot(out, curves)

    for kind in pictures.keys() & row.pictures:
        with AUTHOR.replacing(picture(kind)) as out:
            to_pil_image(pictures[kind]).save(out, "png", optimize=True)
    return result
