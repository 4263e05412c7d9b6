"""A training run from its config to its folder: new, resumed, fine-tuned or in two stages."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from unpoolx import ops
from unpoolx.checkpoints import checkpoint
from unpoolx.checkpoints.checkpoint import Checkpoint
from unpoolx.checkpoints.held_out import leave_out_own_training
from unpoolx.data.roots import is_location
from unpoolx.engine import run_folder
from unpoolx.engine.batches import to_device
from unpoolx.engine.build import Config, build_model, build_task, merged, resolved
from unpoolx.engine.distributed import DistributedContext, threads_in_use
from unpoolx.engine.evaluation import Evaluator
from unpoolx.engine.finetune import start_from
from unpoolx.engine.interpolation import escape
from unpoolx.engine.logger import Logger
from unpoolx.engine.loop import Trainer
from unpoolx.engine.resuming import report_changes
from unpoolx.engine.run_folder import BEST, CONFIG, FIRST_STAGE, LAST, METRICS
from unpoolx.engine.stopping import Stop
from unpoolx.errors import UserError
from unpoolx.files import json_text
from unpoolx.messages import log
from unpoolx.models.registry import has_users_parts
from unpoolx.ops.build import build_together
from unpoolx.ops.fused import layers_library, setting
from unpoolx.ops.native import CPU_LIBRARY
from unpoolx.tasks.task import Scores


@dataclass
class Outcome:
    folder: Path
    finished: bool
    evaluator: Evaluator
    best: Scores | None


@dataclass
class Stage:
    config: DictConfig
    folder: Path
    trainer: Trainer


@contextmanager
def holding(folder: Path | None, world: DistributedContext, label: str = "run") -> Iterator[Path]:
    """The main rank's lock, and its folder: a name with the time in it differs among ranks."""
    with ExitStack() as lock:
        yield world.on_main(lambda: lock.enter_context(run_folder.locked(folder, label)))


def train(
    config: DictConfig,
    folder: Path,
    world: DistributedContext,
    stop: Stop,
    on_start: Callable[[], None] = lambda: None,
    data_arguments: Config | None = None,
) -> Outcome:
    """Train in `folder`, which the caller holds. `on_start` comes before the first write.

    `data_arguments` are another run's, whose splits a new run is to share.
    """
    with ExitStack() as locks:
        stages = _prepare(config, folder, world, locks, data_arguments)
        configs = {stage.folder: stage.config for stage in reversed(stages)}
        sources = {stage.folder: stage.trainer.task.source for stage in stages}
        listings = {place: source.listing() for place, source in sources.items()}
        specs = {place: source.description() for place, source in sources.items()}
        done: list[Logger] = []

        def write_configs() -> None:
            on_start()
            for place, own in configs.items():
                run_folder.write_config(place, merged(own, {"run_dir": None, "resume": None}))
                if listings[place]:
                    run_folder.write_splits(place, listings[place])
                if spec := specs[place]:
                    run_folder.write_once(place / run_folder.SPEC, spec)
                if credits := sources[place].credits():
                    run_folder.write_once(place / run_folder.CREDITS, json_text(credits))
            for logger in done:  # a kill may have fallen between a stage's last.pt and its metrics
                logger.save()

        before_writing = functools.cache(lambda: world.on_main(write_configs))
        last = stages[-1].trainer
        if len(stages) > 1:
            log.info("First stage")
        while stages:
            stage = stages.pop(0)
            _announce(stage.trainer, stage.folder)
            if not (finished := stage.trainer.run(stage.folder, stop, before_writing)):
                break
            done.append(stage.trainer.logger)
            if stages:
                log.info("Second stage, from the first stage's weights.")
                second, trained = stages[0].trainer, checkpoint.read(stage.folder / LAST)
                log.info(start_from(second.model, trained, second.task.source))
        before_writing()  # if there was nothing left to train
    return Outcome(folder, finished, last.evaluator, last.progress.best)


def _prepare(
    config: DictConfig,
    folder: Path,
    world: DistributedContext,
    locks: ExitStack,
    data_arguments: Config | None,
    is_last: bool = True,
) -> list[Stage]:
    """The stages that are left, in order. Whatever any of them refuses, it refuses here."""
    plain, saved = resolved(config), None
    if plain["resume"] is None:
        for place in (folder, folder / FIRST_STAGE):
            world.on_main(functools.partial(run_folder.require_unused, place))
    else:
        saved = _read_last(folder)
    trainer = (
        _resumed_trainer(plain, saved, world)
        if saved
        else new_trainer(plain, world, data_arguments)
    )
    # A later stage may learn what this one cannot, and a run that has begun may go on as it was.
    if is_last and (not saved or saved["training"]["config"]["task"] != plain["task"]):
        trainer.task.check_targets()
    if saved:
        _keep_later_best(trainer, folder)
    earlier = []
    if plain["first_stage"] and not saved:
        inner = locks.enter_context(holding(folder / FIRST_STAGE, world))
        earlier = _prepare(
            _first_stage_config(config, inner), inner, world, locks, data_arguments, is_last=False
        )
        first = earlier[-1].trainer  # its weights are to fit; the trained ones will replace them
        untrained = checkpoint.describe(first.model, plain["task"], first.task.source)
        start_from(trainer.model, untrained, trainer.task.source)
    return [*earlier, Stage(config, folder, trainer)]


def _keep_later_best(trainer: Trainer, folder: Path) -> None:
    """A kill or a full disk may have come between a validation's best.pt and its last.pt."""
    with suppress(UserError):
        best = checkpoint.read(folder / BEST)
        step = best.get("step", 0)
        is_validation = step % trainer.settings.validate_every == 0 or step == trainer.steps
        if step > trainer.progress.step and is_validation:
            trainer.progress.best = best["scores"]


def _read_last(folder: Path) -> Checkpoint | None:
    if not (folder / LAST).exists():
        if (folder / METRICS).exists():  # written only after last.pt
            raise UserError(
                f"{folder / LAST} is gone, and only it can be resumed. Start a new run from the "
                "best weights with init= in place of resume=."
            )
        return None
    saved = checkpoint.read(folder / LAST)
    if "training" not in saved:
        raise UserError(f"{folder / LAST} holds weights alone. Use init= in place of resume=.")
    return saved


def new_trainer(
    config: Config, world: DistributedContext, data_arguments: Config | None = None
) -> Trainer:
    start = checkpoint.read(config["init"]) if config["init"] else None
    task = build_task(config, data_arguments)
    model = build_model(_expecting_input_of(start, config) if start else config, task)
    if start and not config["first_stage"]:
        log.info(f"Starting from {config['init']}. {start_from(model, start, task.source)}")
    trainer = Trainer(config, task, model, world)
    if has_users_parts(model):  # eval and predict are channels-last, whatever the trainer is
        task.rehearse(model, lambda batch: to_device(batch, world.device, channels_last=True))
    if config["model"].get("pretrained") and not start and not config["first_stage"]:
        trainer.calibrate()
    return trainer


def _expecting_input_of(start: Checkpoint, config: Config) -> Config:
    """Weights go with the preprocessing, encoder and activation they had, and replace VGG's."""
    ours, theirs = config["model"], start["model"]["arguments"]
    keys, changes = ["decoder_activation"], dict[str, object]()
    if theirs.get("preprocessing") is not None and "preprocessing" in ours:
        if "encoder" in ours and ours.get("pretrained"):
            _require_same_encoder(ours["encoder"], theirs.get("encoder"))
        keys += ["preprocessing", "encoder"]
        changes["pretrained"] = None
    changes |= {key: ours.get(key) or theirs.get(key) for key in keys}
    return config | {"model": {key: changes.get(key, old) for key, old in ours.items()}}


def _require_same_encoder(wanted: str | None, held: str | None) -> None:
    """Another would train from random weights. What follows the dot names weights, not layers."""
    if not held or str(wanted or held).partition(".")[0] != str(held).partition(".")[0]:
        fix = f"Set model.encoder={held}, or leave" if held else "Leave"
        raise UserError(
            f"init= replaces the pretrained weights, but has none for {wanted or 'this encoder'}. "
            f"{fix} out init=."
        )


def _resumed_trainer(config: Config, saved: Checkpoint, world: DistributedContext) -> Trainer:
    for line in report_changes(saved["training"]["config"], config):
        log.info(line)
    locations = {key: value for key, value in config["data"].items() if is_location(key)}
    task = build_task(config, saved["data"]["arguments"] | locations)
    task.keep_model_arguments(saved["model"]["arguments"])
    trainer = Trainer(config, task, checkpoint.build_model(saved), world)
    trainer.restore(saved)
    return trainer


def _first_stage_config(config: DictConfig, folder: Path) -> DictConfig:
    location = escape(str(folder))
    resume = location if (folder / CONFIG).exists() else None
    own = {"run_dir": location, "resume": resume, "note": None}
    return merged(config, {"first_stage": None}, config.first_stage, own)  # which may have its own


def _announce(trainer: Trainer, folder: Path) -> None:
    model, source, settings = trainer.model, trainer.task.source, trainer.settings
    world, step = trainer.world, trainer.progress.step
    parameters = sum(parameter.numel() for parameter in model.parameters())
    if world.device.type == "cpu" and setting.enabled():
        build_together(CPU_LIBRARY, layers_library.LIBRARY)
    made_up = " The data is generated, so scores on it say nothing about real images."
    batch = f"{settings.samples_per_step} samples a step"
    if settings.accumulate > 1:
        batch += f" ({settings.accumulate} batches of {settings.batch_size})"
    if world.size > 1:
        batch += f", the global batch of {world.size} processes"
    precision = str(trainer.train_step.precision).removeprefix("torch.")
    decoder = f"{trainer.config['decoder']['name']} decoder, " * ("decoder" in model.arguments)
    recipe = trainer.config.get("recipe")  # which runs of 0.1 lack
    lines = [
        recipe and f"Recipe: {recipe}",
        trainer.config["note"],
        f"Model: {model.name}, {decoder}{parameters:,} parameters",
        f"Data: {source.name}, {trainer.task.training_size()} training and "
        f"{trainer.evaluator.size('val')} validation samples.{made_up if source.generated else ''}",
        source.note,
        "The validation images are training images, so their scores are not held out."
        * (not leave_out_own_training(source, "val")),
        f"Training: {trainer.steps} steps, {batch}, in {precision} on {world.device} "
        f"({ops.backend(world.device.type)} ops, {threads_in_use()})",
        f"Resuming {folder} at step {step}" if step else f"Writing to {folder}",
    ]
    if step >= trainer.steps:
        lines[-1] = f"{folder} is finished. To train it further, raise trainer.max_steps."
    elif trainer.has_stalled:
        lines[-1] = f"{folder} has stopped early. To train it further, raise trainer.patience."
    log.info("\n".join(str(line) for line in lines if line))
