"""unpoolx train"""

import sys
from collections.abc import Callable

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from unpoolx.api.training import run_training
from unpoolx.commands.main import command_line
from unpoolx.commands.overrides import job_overrides
from unpoolx.engine import run_folder
from unpoolx.engine.interpolation import escape
from unpoolx.engine.stopping import Stop
from unpoolx.engine.training import Outcome

REAL_DATA = {"segmentation": "camvid", "reconstruction": "mnist", "generation": "coil20"}


def run(
    config: DictConfig, on_start: Callable[[], None] = lambda: None, caller_scores: bool = False
) -> float | None:
    """Returns the best validation score, for Hydra's optimising sweepers."""
    choose_sweep_folder(config)
    outcome, stop = run_training(config, job_overrides(), on_start)
    if outcome.evaluator.world.is_main and not (outcome.finished and caller_scores):
        _print_next_steps(config, outcome, stop)
    if stop.signal is not None:
        sys.exit(128 + stop.signal)  # so that a sweep or a script does not carry on
    return outcome.best[outcome.evaluator.task.monitor] if outcome.best else None


def choose_sweep_folder(config: DictConfig) -> None:
    hydra = HydraConfig.get()
    is_sweep = hydra.mode == RunMode.MULTIRUN
    if is_sweep and config.resume is None and config.run_dir in (None, hydra.sweep.dir):
        config.run_dir = escape(hydra.runtime.output_dir)


def _print_next_steps(config: DictConfig, outcome: Outcome, stop: Stop) -> None:
    folder, source = outcome.folder, outcome.evaluator.task.source
    lines = [""]
    if not outcome.finished:
        cause = stop.signal.name if stop.signal else "trainer.max_minutes"
        lines.append(f"Stopped by {cause}, and saved.")
    if outcome.best:
        monitor, best = outcome.evaluator.task.monitor, outcome.best
        lines.append(f"Best validation {monitor}: {best[monitor]:.4g}, at step {best['step']}")
    lines.append(f"Run folder: {folder}")
    if not outcome.finished:
        lines.append(f"To go on:   {command_line('train', f'resume={folder}')}")
    elif source.generated:
        real = REAL_DATA[config.task.name]
        model = HydraConfig.get().runtime.choices.get("model", config.model.name)
        command = command_line("train", f"model={model}", f"data={real}")
        lines.append(f"That data was generated. To train on real data:\n  {command}")
    else:
        split = [] if "test" in source.splits else ["split=val"]
        checkpoint = f"checkpoint={folder / run_folder.BEST}"
        lines.append(f"To score it: {command_line('eval', checkpoint, *split)}")
    print("\n".join(lines))
