"""A training run from its config to its folder: new, resumed, fine-tuned or in two stages."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from unpoolx import ops
from unpoolx.engine import checkpoint, run_folder
from unpoolx.engine.build import Config, build_model, build_task, merged, resolved
from unpoolx.engine.checkpoint import Checkpoint
from unpoolx.engine.evaluation import Evaluator
from unpoolx.engine.finetune import start_from
from unpoolx.engine.loop import Trainer
from unpoolx.engine.resuming import is_location, report_changes
from unpoolx.engine.run_folder import CONFIG, FIRST_STAGE, LAST, METRICS
from unpoolx.engine.stopping import Stop
from unpoolx.engine.world import World, threads_in_use
from unpoolx.errors import UserError
from unpoolx.settings import escape
from unpoolx.tasks.task import Scores


@dataclass
class Outcome:
    folder: Path
    finished: bool
    evaluator: Evaluator
    best: Scores | None


def train(config: DictConfig, world: World, stop: Stop) -> Outcome:
    plain = resolved(config)
    resumed = plain["resume"] is not None
    # A name with the time in it, as a sweep's has, differs from rank to rank.
    named = world.on_main(lambda: plain["resume"] or plain["run_dir"])
    folder = Path(str(named)).expanduser() if named else None
    saved = None
    if folder and resumed:
        saved = _read_last(folder)
    elif folder:
        world.on_main(lambda: run_folder.require_unused(folder))

    # Whatever can be refused is, before a folder is claimed.
    trainer = _resumed_trainer(plain, saved, world) if saved else _new_trainer(plain, world)
    label = f"{plain['model']['name']}_{plain['data']['name']}"
    home = folder or world.on_main(lambda: run_folder.fresh_folder(label))
    with ExitStack() as lock:

        def claim() -> None:
            lock.enter_context(run_folder.locked(home))
            if not resumed:
                run_folder.require_unused(home)
            run_folder.write_config(home, merged(config, {"run_dir": None, "resume": None}))

        world.on_main(claim)
        if plain["first_stage"] and not saved:
            print("First stage")
            if not train(_first_stage_config(config, home), world, stop).finished:
                return Outcome(home, False, trainer.evaluator, None)
            print("Second stage, from the first stage's weights.")
            print(start_from(trainer.model, checkpoint.read(home / FIRST_STAGE / LAST)))
        _announce(trainer, home)
        finished = trainer.run(home, stop)
    return Outcome(home, finished, trainer.evaluator, trainer.progress.best)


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


def _new_trainer(config: Config, world: World) -> Trainer:
    start = checkpoint.read(config["init"]) if config["init"] else None
    task = build_task(config)
    model = build_model(_expecting_input_of(start, config) if start else config, task)
    if start and not config["first_stage"]:
        print(f"Starting from {config['init']}. {start_from(model, start)}")
    return Trainer(config, task, model, world)


def _expecting_input_of(start: Checkpoint, config: Config) -> Config:
    """Weights go with the preprocessing that they were trained on, and replace VGG's."""
    theirs = start["model"]["arguments"].get("preprocessing")
    if theirs is None or "preprocessing" not in config["model"]:
        return config
    changes = {"preprocessing": config["model"]["preprocessing"] or theirs, "pretrained": None}
    return config | {"model": {key: changes.get(key, old) for key, old in config["model"].items()}}


def _resumed_trainer(config: Config, saved: Checkpoint, world: World) -> Trainer:
    for line in report_changes(saved["training"]["config"], config):
        print(line)
    locations = {key: value for key, value in config["data"].items() if is_location(key)}
    task = build_task(config, saved["data"]["arguments"] | locations)
    trainer = Trainer(config, task, checkpoint.build_model(saved), world)
    trainer.restore(saved)
    return trainer


def _first_stage_config(config: DictConfig, home: Path) -> DictConfig:
    folder = home / FIRST_STAGE
    location = escape(str(folder))
    resume = location if (folder / CONFIG).exists() else None
    own = {"run_dir": location, "resume": resume, "note": None}
    return merged(config, {"first_stage": None}, config.first_stage, own)  # which may have its own


def _announce(trainer: Trainer, folder: Path) -> None:
    model, source, settings = trainer.model, trainer.task.source, trainer.settings
    world, step = trainer.world, trainer.progress.step
    parameters = sum(parameter.numel() for parameter in model.parameters())
    made_up = " The data is generated, so scores on it say nothing about real images."
    batch = f"{settings.samples_per_step} samples a step"
    if settings.accumulate > 1:
        batch += f" ({settings.accumulate} batches of {settings.batch_size})"
    if world.size > 1:
        batch += f", the global batch of {world.size} processes"
    precision = str(trainer.stepper.precision).removeprefix("torch.")
    lines = [
        trainer.config["note"],
        f"Model: {model.name}, {trainer.config['decoder']['name']} decoder, "
        f"{parameters:,} parameters",
        f"Data: {source.name}, {trainer.task.training_size()} training and "
        f"{trainer.evaluator.size('val')} validation samples.{made_up if source.generated else ''}",
        source.note,
        f"Training: {trainer.steps} steps, {batch}, in {precision} on {world.device} "
        f"({ops.backend(world.device.type)} ops, {threads_in_use()})",
        f"Resuming {folder} at step {step}" if step else f"Writing to {folder}",
    ]
    if step >= trainer.steps:
        lines[-1] = f"{folder} is finished. To train it further, raise trainer.max_steps."
    print("\n".join(str(line) for line in lines if line), flush=True)
