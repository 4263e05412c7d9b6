"""The learning-rate schedules of ``configs/schedule``: functions of the step, with no state."""

import math
from dataclasses import dataclass, field
from typing import Any

from unpoolx.checks import check_choice, check_number
from unpoolx.errors import UserError


@dataclass
class Schedule:
    name: str
    warmup: float = 0.0
    power: float = 0.9
    milestones: list[float] = field(default_factory=list)
    factor: Any = 0.1

    def __post_init__(self) -> None:
        check_choice("schedule.name", self.name, ("constant", "cosine", "poly", "step"))
        check_number("schedule.warmup", self.warmup, at_least=0, below=1)
        check_number("schedule.power", self.power, at_least=0)
        if not isinstance(self.factor, list):
            self.factor = [self.factor] * len(self.milestones)
        if len(self.factor) != len(self.milestones):
            raise UserError("schedule.factor must be one number, or one for each milestone.")
        for milestone, factor in zip(self.milestones, self.factor, strict=True):
            check_number(
                "A schedule milestone, as a share of the run,", milestone, above=0, below=1
            )
            check_number("schedule.factor", factor, above=0)

    def __call__(self, step: int, steps: int) -> float:
        """The share of the full rate for `step`, which counts from 0."""
        warmup = round(self.warmup * steps)
        if step < warmup:
            return (step + 1) / (warmup + 1)
        done = (step - warmup) / (steps - warmup)
        if self.name == "cosine":
            return (1 + math.cos(math.pi * done)) / 2
        if self.name == "poly":
            return (1 - done) ** self.power
        if self.name == "constant":  # a recipe's milestones outlive schedule=constant
            return 1.0
        drops = zip(self.milestones, self.factor, strict=True)
        return math.prod(factor for share, factor in drops if step >= round(share * steps))
