"""What each row costs, measured apart from training so that nothing else is running."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from unpoolx.engine.batches import TrainingBatches, to_device
from unpoolx.engine.loop import Trainer
from unpoolx.engine.precision import full_float32
from unpoolx.models.decoders import Decoder
from unpoolx.models.decoders.index import Indices
from unpoolx.ops import SoftSwitches, Switches
from unpoolx.ops.fused.setting import fusion
from unpoolx.tasks.task import Tensors

WARM_UP_ROUNDS, MIN_ROUNDS, MAX_ROUNDS = 2, 3, 30
ENOUGH_SECONDS = 5.0


@dataclass
class Costs:
    """Bytes and times are for one image."""

    parameters: int
    passed_bytes: int
    training_ms: float
    inference_ms: float


def measure(trainers: dict[str, Trainer]) -> dict[str, Costs]:
    """The costs of each trainer's model. Its weights are spoilt by the steps that are timed."""
    first = next(iter(trainers.values()))
    task, world, settings = first.task, first.world, first.settings
    batches = TrainingBatches(task, world, 0, range(1), 0, settings.batch_size).make(0)
    image = task.collate([task.evaluation_sample("val", 0)])
    image = to_device(image, world.device, settings.channels_last)

    def step(trainer: Trainer) -> None:
        trainer.optimiser.set_rate(0)  # trained weights stay as they are: sparsity changes speed
        trainer.train_step(batches, trainer.steps)

    @torch.no_grad()
    @full_float32()
    def infer(trainer: Trainer) -> None:
        task.outputs(trainer.model.eval(), image)

    inference = _median_milliseconds(infer, trainers)
    training = _median_milliseconds(step, trainers)
    return {
        name: Costs(
            sum(parameter.numel() for parameter in trainer.model.parameters()),
            _passed_bytes(trainer, image),
            training[name] / settings.batch_size,
            inference[name],
        )
        for name, trainer in trainers.items()
    }


def _median_milliseconds(
    work: Callable[[Trainer], None], trainers: dict[str, Trainer]
) -> dict[str, float]:
    """The models take turns, so that a slow spell of the machine falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in trainers}
    started = time.perf_counter()
    for done in range(1, WARM_UP_ROUNDS + MAX_ROUNDS + 1):
        for name, trainer in trainers.items():
            start = time.perf_counter()
            work(trainer)
            if trainer.world.device.type != "cpu":
                torch.accelerator.synchronize()
            times[name].append(time.perf_counter() - start)
        if done >= WARM_UP_ROUNDS + MIN_ROUNDS and time.perf_counter() - started > ENOUGH_SECONDS:
            break
    return {name: 1000 * statistics.median(each[WARM_UP_ROUNDS:]) for name, each in times.items()}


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
    with fusion(False):  # fused layers use the switches without calling the decoder
        trainer.task.outputs(trainer.model.eval(), image)
    for hook in hooks:
        hook.remove()
    return sum(each.nbytes for each in passed.values())
