"""Where a command runs: its device, and its place among the processes that torchrun started."""

import atexit
import functools
import io
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from unpoolx.errors import UserError
from unpoolx.limits import limit

Result = TypeVar("Result")


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def sum(self, values: dict[str, float]) -> dict[str, float]:
        """Each value added up over the ranks, which all pass the same keys."""
        if self.size == 1:
            return values
        totals = torch.tensor(list(values.values()), dtype=torch.float64)
        dist.all_reduce(totals)
        return dict(zip(values, totals.tolist(), strict=True))

    def any(self, flag: bool) -> bool:
        return self.sum({"flag": flag})["flag"] > 0

    def average_(self, tensor: Tensor) -> None:
        if self.size > 1:
            dist.all_reduce(tensor)
            tensor /= self.size

    def broadcast_(self, tensor: Tensor) -> None:
        if self.size > 1:
            dist.broadcast(tensor, 0)

    def gather(self, value: Result) -> list[Result]:
        """Every rank's value, on every rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def on_main(self, work: Callable[[], Result]) -> Result:
        """Do `work` on the main rank alone. All ranks get its result, or its UserError."""
        outcome: Any = None
        if self.is_main:
            try:
                outcome = work()
            except UserError as error:
                outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, UserError):
            raise outcome
        return outcome

    def loader_workers(self, wanted: str | int) -> int:
        most = limit("trainer.workers")
        if str(wanted).isdecimal() and int(wanted) <= most:
            return int(wanted)
        if wanted != "auto":
            raise UserError(f"workers must be auto or a number from 0 to {most}, not {wanted!r}.")
        usable = getattr(os, "sched_getaffinity", None)
        cores = len(usable(0)) if usable else os.cpu_count() or 1
        cores //= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        # On a CPU, workers take their cores from the model.
        return min(2, cores // 8) if self.device.type == "cpu" else max(0, min(8, cores - 1))


@functools.cache
def machine_memory() -> float:
    """In bytes."""
    if sys.platform == "win32":  # which refuses memory that it cannot give
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def threads_in_use() -> str:
    count = torch.get_num_threads()
    return f"{count} thread{'s' * (count > 1)}"


def suits_channels_last(device: str | torch.device) -> bool:
    """On MPS, BatchNorm's gradient and some convolutions are silently wrong in that layout.

    See pytorch/pytorch issues 175189 and 180984. Other accelerators have not been tried.
    """
    return _device_type(str(device)) in ("cpu", "cuda")


def keep_safe_layout(model: nn.Module) -> None:
    """Make a model contiguous if its device calls for that."""
    if not all(suits_channels_last(each.device) for each in model.parameters()):
        model.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]


def _device_type(name: str) -> str:
    if name != "auto":
        return name.partition(":")[0]
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return "cpu" if accelerator is None else accelerator.type


def choose_device(name: str, local_rank: int = 0) -> torch.device:
    present = list(dict.fromkeys([_device_type("auto"), "cpu"]))
    kind, _, index = (present[0] if name == "auto" else str(name)).partition(":")
    if kind not in present or (index and not index.isdecimal()):
        raise UserError(
            f"There is no device '{name}' here. Choose from: auto, {', '.join(present)}."
        )
    if kind == "cpu":
        return torch.device("cpu")
    number, count = int(index or local_rank), torch.accelerator.device_count()
    if number >= count:
        raise UserError(
            f"This machine has {count} {kind} devices, so there is no {kind}:{number}. "
            "Choose a lower one, or start at most that many processes on it."
        )
    return torch.device(kind, number)


@contextmanager
def join_world(device_name: str) -> Iterator[DistributedContext]:
    """Join torchrun's other processes, if there are any. Only the main rank prints."""
    device = choose_device(device_name, int(os.environ.get("LOCAL_RANK", 0)))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield DistributedContext(device)
        return
    if device.type not in ("cpu", "cuda"):  # gloo cannot reach its memory
        raise UserError(f"Several processes cannot share a run on {device.type}. Start just one.")
    if not dist.is_initialized():  # the jobs of a sweep share one group: its port binds only once
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)
    world = DistributedContext(device, dist.get_rank(), dist.get_world_size())
    with ExitStack() as stack:
        if not world.is_main:
            stack.enter_context(redirect_stdout(io.StringIO()))
        yield world
