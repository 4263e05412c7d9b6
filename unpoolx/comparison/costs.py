"""What each row costs, measured apart from training so that nothing else is running."""

import copy
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.autograd.profiler import profile

from unpoolx.engine.batches import TrainingBatches, to_device
from unpoolx.engine.loop import Trainer
from unpoolx.engine.precision import full_float32
from unpoolx.models.decoders import Decoder
from unpoolx.models.decoders.index import Indices
from unpoolx.ops import SoftSwitches, Switches
from unpoolx.ops.fused.setting import fusion
from unpoolx.tasks.segmentation import Segmentation
from unpoolx.tasks.task import Tensors

WARM_UP_ROUNDS, MIN_ROUNDS, TRUSTED_ROUNDS, MAX_ROUNDS = 2, 3, 20, 50
ENOUGH_SECONDS = 5.0
PATIENCE = 60  # times as long, until there are rounds enough to trust


@dataclass
class Costs:
    """Bytes passed and times are for one image. Times are medians, with their quartiles."""

    parameters: int
    passed_bytes: int
    training_ms: float
    inference_ms: float
    peak_training_bytes: int | None = None  # for a batch
    training_ms_q1: float | None = None
    training_ms_q3: float | None = None
    inference_ms_q1: float | None = None
    inference_ms_q3: float | None = None
    training_calls: int | None = None
    inference_calls: int | None = None


def measure(trainers: dict[str, Trainer]) -> dict[str, Costs]:
    """The costs of each trainer's model. Its weights are spoilt by the steps that are timed."""
    first = next(iter(trainers.values()))
    task, world, settings = first.task, first.world, first.settings
    batches = TrainingBatches(task, world, 0, range(1), 0, settings.batch_size).make(0)
    image = task.collate([task.evaluation_sample("val", 0)])
    image = to_device(image, world.device, settings.channels_last)

    def step(trainer: Trainer, count: int = 1) -> None:
        trainer.optimiser.set_rate(0)  # trained weights stay as they are: sparsity changes speed
        trainer.train_step(batches * count, trainer.steps)

    @torch.no_grad()
    @full_float32()
    def infer(trainer: Trainer) -> None:
        task.outputs(trainer.model.eval(), image)

    def memory(trainer: Trainer) -> int | None:
        step(trainer)  # which makes the optimiser's state
        # From the second batch of a step on, the gradients are there beside the maps.
        peak = peak_bytes(partial(step, trainer, min(settings.accumulate, 2)), world.device)
        return None if peak is None else peak + _kept_bytes(trainer)

    peaks = {name: memory(trainer) for name, trainer in trainers.items()}
    inference, training = _milliseconds(infer, trainers), _milliseconds(step, trainers)
    costs = {}
    for name, trainer in trainers.items():
        steps = [each / trainer.settings.batch_size for each in training[name]]
        step_q1, step_ms, step_q3 = statistics.quantiles(steps, method="inclusive")
        infer_q1, infer_ms, infer_q3 = statistics.quantiles(inference[name], method="inclusive")
        costs[name] = Costs(
            sum(parameter.numel() for parameter in trainer.model.parameters()),
            _passed_bytes(trainer, image),
            step_ms,
            infer_ms,
            peaks[name],
            training_ms_q1=step_q1,
            training_ms_q3=step_q3,
            inference_ms_q1=infer_q1,
            inference_ms_q3=infer_q3,
            training_calls=len(steps),
            inference_calls=len(inference[name]),
        )
    return costs


def _milliseconds(
    work: Callable[[Trainer], None], trainers: dict[str, Trainer]
) -> dict[str, list[float]]:
    """The models take turns, so that a slow spell of the machine falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in trainers}
    started = time.perf_counter()
    for done in range(1 - WARM_UP_ROUNDS, MAX_ROUNDS + 1):
        for name, trainer in trainers.items():
            start = time.perf_counter()
            work(trainer)
            if trainer.world.device.type != "cpu":
                torch.accelerator.synchronize()
            times[name].append(1000 * (time.perf_counter() - start))
        enough = ENOUGH_SECONDS * (PATIENCE if done < TRUSTED_ROUNDS else 1)
        if done >= MIN_ROUNDS and time.perf_counter() - started > enough:
            break
    return {name: each[WARM_UP_ROUNDS:] for name, each in times.items()}


def peak_bytes(work: Callable[[], object], device: torch.device) -> int | None:
    """The most that `work` has from torch's allocator at once. None on a device that can't say."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    if device.type != "cpu":
        return None
    with _silence(), profile(profile_memory=True) as profiler:
        work()
    events = sorted(profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate((e.nbytes() for e in events if e.name() == "[memory]"), initial=0))


@contextmanager
def _silence() -> Iterator[None]:
    """The profiler logs from C++, and calls it an error that there is no GPU."""
    saved, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(null, 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(null)


def _kept_bytes(trainer: Trainer) -> int:
    """What stays from step to step: the weights, their average and the optimiser's state."""
    kept = [*trainer.model.parameters(), *trainer.model.buffers()]
    kept += trainer.average.averaged if trainer.average else []
    kept += [each for state in trainer.optimiser.state().values() for each in state.values()]
    return sum(each.nbytes for each in kept)


@torch.no_grad()
def _passed_bytes(trainer: Trainer, image: Tensors) -> int:
    """The switches and guides that go from encoder to decoder, beside the code that all get."""
    passed: dict[int, Tensor | Switches | Indices] = {}

    def note_switches(layer: nn.Module, args: tuple[object, ...]) -> None:
        passed.update({id(arg): arg for arg in args if isinstance(arg, Switches | Indices)})
        passed.update({id(arg): arg.position for arg in args if isinstance(arg, SoftSwitches)})

    def note_guide(layer: nn.Module, args: tuple[Tensor, ...]) -> None:
        passed[id(args[-1])] = args[-1]

    # Soft switches reach only the stage that holds the decoder.
    hooks = [
        layer.register_forward_pre_hook(note_switches)
        for layer in trainer.model.modules()
        if any(isinstance(m, Decoder) and m.needs_switches for m in (layer, *layer.children()))
    ]
    hooks += [
        layer.register_forward_pre_hook(note_guide)
        for layer in trainer.model.modules()
        if isinstance(layer, Decoder) and layer.needs_guide
    ]
    task = copy.copy(trainer.task)
    if isinstance(task, Segmentation):  # one pass, however many a prediction averages
        task.flips, task.samples = "none", 0
    with fusion(False):  # fused layers use the switches without calling the decoder
        task.outputs(trainer.model.eval(), image)
    for hook in hooks:
        hook.remove()
    return sum(each.nbytes for each in passed.values())
