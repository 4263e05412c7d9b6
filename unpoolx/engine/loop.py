"""The training loop of every task and model: step, validate, save."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict
from pathlib import Path

import torch

from unpoolx.checkpoints import checkpoint
from unpoolx.checkpoints.checkpoint import Checkpoint
from unpoolx.engine import batch_norm
from unpoolx.engine.averaging import Average
from unpoolx.engine.batches import RandomStream, TrainingBatches, derive_seed
from unpoolx.engine.build import Config, place
from unpoolx.engine.distributed import DistributedContext
from unpoolx.engine.evaluation import Abandoned, Evaluator
from unpoolx.engine.freezing import freeze
from unpoolx.engine.logger import Logger, Progress, curve_values
from unpoolx.engine.optimiser import Optimiser, OptimiserSettings
from unpoolx.engine.run_folder import BEST, LAST
from unpoolx.engine.schedule import Schedule
from unpoolx.engine.settings import TrainerSettings
from unpoolx.engine.stopping import Stop
from unpoolx.engine.train_step import TrainStep
from unpoolx.errors import UserError
from unpoolx.messages import log, progress_bar
from unpoolx.models.registry import Model
from unpoolx.settings import parse
from unpoolx.tasks.task import Scores, Task, Tensors

MAX_UNREAD = 100  # steps, so that a run that has diverged stops however rarely it logs


class Diverged(UserError):
    """The loss, the weights or the score are no longer finite."""


class Trainer:
    """Random numbers are seeded afresh for each sample and step, so none need saving."""

    logger: Logger

    def __init__(self, config: Config, task: Task, model: Model, world: DistributedContext) -> None:
        self.config, self.task, self.model, self.world = config, task, model, world
        self.settings = settings = parse(TrainerSettings, "trainer", config["trainer"])
        self.schedule = parse(Schedule, "schedule", config["schedule"])
        if settings.batch_size < world.size:
            raise UserError(
                f"trainer.batch_size={settings.batch_size} is shared by {world.size} processes, "
                f"and each needs a sample. Set it to at least {world.size}."
            )
        self.evaluator = Evaluator.of_trainer(task, settings, world)
        self.workers = self.evaluator.workers
        for split in ("train", "val"):
            self.evaluator.size(split)  # a missing split is to fail now, not hours later
        task.prepare_training()
        self.steps = settings.steps(task.training_size())
        place(model, world, settings.channels_last)
        self.frozen = freeze(model, settings.freeze)
        self.optimiser = Optimiser(model, parse(OptimiserSettings, "optim", config["optim"]))
        self.train_step = TrainStep(
            model, task, self.optimiser, settings, world, self.steps, self.frozen
        )
        self.average = Average(model, settings.ema, world) if settings.ema else None
        self._losses: list[Tensors] = []  # of the last steps, still on the device
        self.progress = Progress(epoch_size=task.training_size())

    def restore(self, saved: Checkpoint) -> None:
        checkpoint.load_weights(self.model, saved)
        training = saved["training"]
        if self.average:
            self.average.restart()
        if "weights" in training:  # the others were their average
            checkpoint.load_weights(self.model, training)
        self.optimiser.restore(training["optimiser"])
        if training["scaler"]:
            self.train_step.scaler.load_state_dict(training["scaler"])
        self.progress = Progress(**training["progress"])
        before, now = self.progress.epoch_size, self.task.training_size()
        if before not in (None, now):
            log.warning(f"Warning: the training samples have changed, from {before} to {now}.")
        self.progress.epoch_size = now

    @torch.no_grad()
    def calibrate(self) -> None:
        """Keep a pretrained encoder's features, which BatchNorm would change in training mode."""
        if not (count := self.settings.calibrate_batches):
            return
        encoder = getattr(self.model.eval(), "encoder", self.model)
        loader = self._batches(range(count), 0).load(0)
        with batch_norm.calibrating(encoder, self.world, self.frozen):
            for (batch,) in loader:
                self.train_step.forward(self.model, batch)
        if self.average:
            self.average.restart()

    @property
    def has_stalled(self) -> bool:
        return self.progress.has_stalled(self.settings.stopping)

    def run(self, folder: Path, stop: Stop, before_writing: Callable[[], None]) -> bool:
        """Train to the end, or until `stop` says so. Returns whether the run is finished.

        Nothing is written before a step has succeeded, so a mistake that only a step shows
        changes no file.
        """
        self._before_writing = before_writing
        progress, settings = self.progress, self.settings
        self.logger = Logger(
            folder, progress, self.steps, self.task.monitor, self.world.is_main, settings.stopping
        )
        if self.average and not progress.step:
            self.average.restart()  # a first stage has replaced the weights since
        remaining = range(progress.step, self.steps)
        loader = self._batches(remaining, progress.samples, settings.accumulate).load(
            self.workers, pin=self.world.device.type == "cuda"
        )
        bar = progress_bar("train", self.steps, "step", self.world.is_main, progress.step, delay=0)
        self._first_step = progress.step + 1
        self._started = time.monotonic() - progress.seconds
        with stop.catching_signals(), closing(loader), bar:
            try:
                self._validate_if_due(stop)  # a signal may have cut the last one short
                for batches in () if self.has_stalled else loader:
                    if (loss := self._step(batches)) is not None:
                        bar.set_postfix(loss=f"{loss:.4g}", refresh=False)
                    bar.update()
                    saved = self._validate_if_due(stop)
                    if saved and progress.step < self.steps and self.has_stalled:
                        log.info(f"Stopping early: trainer.patience={settings.patience} is up.")
                        break
                    if progress.step < self.steps and self._must_stop(stop):
                        raise Abandoned
                    if not saved and progress.step % settings.checkpoint_every == 0:
                        self._save_last()
            except Abandoned:
                self._save_last()
                return False
        return True

    def _batches(self, steps: range, position: int, accumulate: int = 1) -> TrainingBatches:
        seed, batch_size = self.config["seed"], self.settings.batch_size
        return TrainingBatches(self.task, self.world, seed, steps, position, batch_size, accumulate)

    def _step(self, batches: list[Tensors]) -> float | None:
        """Returns the loss on the steps that look at it."""
        progress = self.progress
        rate = self.optimiser.set_rate(self.schedule(progress.step, self.steps))
        self._seed_step()
        self._losses.append(self.train_step(batches, progress.step))
        if self.average:
            self.average.update(progress.step)
        progress.step += 1
        progress.samples += self.settings.samples_per_step
        logs = progress.step % self.settings.log_every == 0 or progress.step in (1, self.steps)
        if not logs and progress.step != self._first_step and len(self._losses) < MAX_UNREAD:
            return None
        terms = self._read_losses()
        self._before_writing()
        loss = sum(terms.values())
        if logs:
            parts = terms if len(terms) > 1 else {}
            self.logger.scalars("train", {"loss": loss, "learning_rate": rate} | parts)
        return loss

    def _read_losses(self) -> dict[str, float]:
        """Wait for the device, add up its losses and return the last. Every save comes after."""
        losses, self._losses, terms = self._losses, [], {}
        for step, shares in enumerate(losses, self.progress.step - len(losses) + 1):
            terms = self.world.sum({name: float(share) for name, share in shares.items()})
            if not math.isfinite(loss := sum(terms.values())):
                raise self._diverged(f"The loss is {loss}", step)
            self.progress.loss_sum += loss
        return terms

    def _as_saved(self) -> AbstractContextManager[None]:
        """Inside, the model has the weights that are validated and saved."""
        return self.average.applied() if self.average else nullcontext()

    def _seed_step(self) -> None:
        position = (self.progress.step, self.world.rank)
        torch.manual_seed(derive_seed(self.config["seed"], RandomStream.STEP, *position))

    def _must_stop(self, stop: Stop) -> bool:
        votes = self.world.sum({"signal": stop.signalled(), "time": stop.out_of_time()})
        if votes["time"] and not votes["signal"]:  # no hurry: leave checkpoints fit to evaluate
            if self.progress.best is None:
                # Not recorded, so that the run ends as one that was never stopped does.
                self._save(BEST, self._score(stop))
            else:
                with self._as_saved():
                    self._settle_statistics(stop)
        return any(votes.values())

    def _validate_if_due(self, stop: Stop) -> bool:
        progress, monitor = self.progress, self.task.monitor
        due = progress.step % self.settings.validate_every == 0 or progress.step >= self.steps
        if not due or progress.step == progress.validated_step:
            return False
        scores = self._score(stop)
        with self._as_saved():
            pictures = self.evaluator.pictures(self.model, "val") if self.world.is_main else {}
        self.logger.validation(scores, pictures)

        loss = progress.loss_sum / (progress.step - progress.validated_step)
        progress.history.append({"step": progress.step, "train_loss": loss} | curve_values(scores))
        progress.loss_sum = 0.0
        if progress.best and _truth(progress.best) != _truth(scores):
            progress.best = self._rescore_best(progress.best["step"])
        sign = 1 if self.task.higher_is_better else -1
        improved = progress.best is None or sign * scores[monitor] > sign * progress.best[monitor]
        if improved:
            progress.best = scores
            self._save(BEST, scores)
        self._save_last(scores)
        log.info(
            f"step {progress.step}/{self.steps}: loss {loss:.4g}, "
            f"validation {monitor} {scores[monitor]:.4g}{' (best)' if improved else ''}"
        )
        return True

    def _rescore_best(self, step: int) -> Scores | None:
        """A run that was resumed on other validation images must compare on those alone."""
        if not (file := self.logger.folder / BEST).exists():
            return None
        return self.evaluator.score_checkpoint(file, "val") | {"step": step}

    def _score(self, stop: Stop) -> Scores:
        self._read_losses()
        with self._as_saved():
            self._settle_statistics(stop)
            scores = self.evaluator.score(self.model, "val", stop.signalled)
        if not math.isfinite(scores[self.task.monitor]):
            raise self._diverged(f"The validation {self.task.monitor} is not finite")
        return scores | {"step": self.progress.step}

    @torch.no_grad()
    def _settle_statistics(self, stop: Stop) -> None:
        settings, step = self.settings, self.progress.step
        if not self.train_step.norm_layers:
            return
        if settings.batch_norm == "recompute":
            epoch = math.ceil(self.task.training_size() / settings.batch_size)
            count = settings.batch_norm_batches or epoch
            if not self.task.crops_at_random:  # more would only repeat the images
                count = min(count, epoch)
            # The stream's first batches, every time, so that validations differ by weights alone.
            loader = self._batches(range(step, step + count), 0).load(self.workers)
            self._seed_step()
            with closing(loader), batch_norm.recomputing(self.model, self.frozen):
                for (batch,) in loader:
                    self.train_step.forward(self.model, batch)
                    if self.world.any(stop.signalled()):
                        raise Abandoned
        batch_norm.share_statistics(self.train_step.norm_layers, self.world)

    def _save_last(self, scores: Scores | None = None) -> None:
        self._read_losses()
        self.progress.seconds = time.monotonic() - self._started
        training = {
            "config": self.config,
            "progress": asdict(self.progress),
            "optimiser": self.optimiser.state(),
            "scaler": self.train_step.scaler.state_dict(),
        }
        if self.average:
            weights = checkpoint.plain_weights(self.model)
            training["weights"] = {name: tensor.clone() for name, tensor in weights.items()}
        self._save(LAST, scores, training=training)
        self.world.on_main(self.logger.save)

    def _save(self, name: str, scores: Scores | None, **more: object) -> None:
        def write() -> None:
            content = checkpoint.describe(self.model, self.config["task"], self.task.source)
            if not all(tensor.isfinite().all() for tensor in content["weights"].values()):
                raise self._diverged("The weights are not finite")
            moment = {"step": self.progress.step, "scores": scores}
            checkpoint.write(self.logger.folder / name, content | moment | more)

        self._before_writing()
        with self._as_saved():
            self.world.on_main(write)

    def _diverged(self, symptom: str, step: int | None = None) -> Diverged:
        return Diverged(
            f"{symptom} at step {step or self.progress.step}, so training has stopped. The "
            f"checkpoints in {self.logger.folder} are from before that. Resume with a lower "
            "optim.lr, with trainer.clip_grad_norm=1 or with trainer.precision=float32."
        )


def _truth(scores: Scores) -> list[int]:
    """The counts of the images and of their labels, which no model changes."""
    return [scores["images"], *(each["pixels"] for each in scores.get("classes", ()))]
