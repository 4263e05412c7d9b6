"""The keys of ``configs/trainer``, typed and checked."""

import math
from dataclasses import dataclass

from unpoolx.checks import check_choice, check_number
from unpoolx.engine.distributed import suits_channels_last
from unpoolx.engine.early_stopping import EarlyStopping
from unpoolx.errors import UserError
from unpoolx.settings import check_limits


@dataclass
class TrainerSettings:
    max_steps: int | None
    max_epochs: float | None
    max_minutes: float | None
    batch_size: int
    accumulate: int
    clip_grad_norm: float | None
    validate_every: int
    checkpoint_every: int
    log_every: int
    eval_batch_size: int
    batch_norm: str
    batch_norm_batches: int | None
    device: str
    precision: str
    channels_last: bool
    workers: str
    compile: bool | str = "auto"
    ema: float | None = None
    patience: int | None = None
    min_loss_drop: float | None = None
    min_steps: int | None = None
    calibrate_batches: int | None = None
    freeze: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_limits({"trainer": vars(self)})
        check_number("trainer.ema", self.ema, above=0, below=1)
        check_number("trainer.min_loss_drop", self.min_loss_drop, above=0, below=1)
        if self.min_loss_drop is not None and self.patience is None:
            raise UserError("trainer.min_loss_drop needs trainer.patience, such as 2 validations.")
        for name, value in vars(self).items():
            if not isinstance(value, str | bool | tuple | list):
                check_number(f"trainer.{name}", value, above=0)
        if self.max_steps is None and self.max_epochs is None:
            raise UserError(
                "Set trainer.max_steps or trainer.max_epochs: the schedule needs an end."
            )
        check_choice("trainer.batch_norm", self.batch_norm, ("recompute", "running", "frozen"))
        precisions = ("auto", "float32", "bfloat16", "float16")
        check_choice("trainer.precision", self.precision, precisions)
        if not isinstance(self.compile, bool) and self.compile != "auto":
            raise UserError(f"trainer.compile must be auto, true or false, not {self.compile!r}.")
        self.channels_last &= suits_channels_last(self.device)

    @property
    def stopping(self) -> EarlyStopping:
        return EarlyStopping(self.patience, self.min_loss_drop, self.min_steps)

    @property
    def samples_per_step(self) -> int:
        return self.batch_size * self.accumulate

    def steps(self, training_size: int) -> int:
        if self.max_epochs is not None:
            return math.ceil(self.max_epochs * training_size / self.samples_per_step)
        assert self.max_steps is not None
        return self.max_steps
