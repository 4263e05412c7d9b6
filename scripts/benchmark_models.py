"""Time whole models against the same networks on stock torch.nn.

    python scripts/benchmark_models.py --models enet --work training inference

The sides take turns in one process, each in its faster layout, and each figure is a median.
docs/performance.md gives the method and the results.
"""

import argparse
import gc
import logging
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import runner
import torch
import torch.nn.functional as F
from runner import LAYOUTS, Call, Row, count, interleaved_times
from stock_models import CLASSES, stock_copy
from torch import Tensor, nn

from unpoolx import accelerate, models, ops
from unpoolx.data.source import VOID
from unpoolx.engine.allocator import keep_heap_pages
from unpoolx.engine.precision import choose_precision
from unpoolx.ops.fused.loss import summed_cross_entropy
from unpoolx.ops.fused.setting import enabled

BATCH_SIZES = {"segnet_basic": 2, "enet": 4, "segnet": 2}  # in training; inference has 1
ACCELERATED = "accelerated_"  # before a name: the stock network, after `unpoolx.accelerate`
BATCH_SIZES |= {ACCELERATED + name: BATCH_SIZES[name] for name in ("segnet", "enet")}
WORK = ("training", "inference", "memory", "traffic")
COMPILED_SIDES = ("compiled", "unpoolx-compiled")
BFLOAT16_SIDES = ("unpoolx-bfloat16", "bfloat16", "compiled-bfloat16")  # beside a case in float32
OPTIONAL_SIDES = (*COMPILED_SIDES, *BFLOAT16_SIDES, "default-allocator")


class Case(NamedTuple):
    model: str
    work: str
    batch_size: int
    size: tuple[int, int]
    device: str = "cpu"
    precision: str = "auto"  # as trainer.precision

    def network(self, stock: bool, layout: str) -> tuple[nn.Module, Tensor]:
        """The network and its input: the same weights and pixels on every side."""
        torch.manual_seed(0)
        name = self.model.removeprefix(ACCELERATED)
        network: Any = models.create(name, num_classes=CLASSES).train(self.work != "inference")
        if stock or name != self.model:
            network = stock_copy(network) if stock else accelerate(stock_copy(network))
        images = torch.rand(self.batch_size, 3, *self.size)
        place: Any = {"device": self.device, "memory_format": LAYOUTS[layout]}
        return network.to(**place), images.to(**place)

    def call(self, side: str, layout: str) -> Call:
        """One training step, with the loss and the optimiser, or one forward pass."""
        is_ours = side.startswith("unpoolx")
        network, images = self.network(not is_ours, layout)
        mode = "reduce-overhead" if self.device == "cuda" else None  # CUDA graphs, as in training
        wrap: Any = partial(torch.compile, mode=mode) if "compiled" in side else lambda call: call
        precision = torch.bfloat16 if side in BFLOAT16_SIDES else self.dtype
        autocast = partial(torch.autocast, self.device, precision, precision != torch.float32)
        if self.work == "inference":
            forward = wrap(network)
            return autocast()(torch.no_grad()(lambda: forward(images)))

        labels = torch.randint(CLASSES, (self.batch_size, *self.size), device=self.device)
        weights = torch.ones(CLASSES, device=self.device)
        optimiser = torch.optim.SGD(network.parameters(), lr=1e-3, momentum=0.9, fused=True)
        has_our_loss = is_ours and not self.model.startswith(ACCELERATED)

        @wrap
        def loss() -> Tensor:
            with autocast():
                logits = network(images)
            if has_our_loss:
                return summed_cross_entropy(logits, labels, weights, VOID)
            return F.cross_entropy(
                logits.float(), labels, weights, ignore_index=VOID, reduction="sum"
            )

        def step() -> None:
            (loss() / labels.numel()).backward()
            optimiser.step()
            optimiser.zero_grad()

        return step

    @property
    def dtype(self) -> torch.dtype:
        wanted = "float32" if self.work == "inference" else self.precision
        return choose_precision(wanted, torch.device(self.device))

    @property
    def calls_a_turn(self) -> int:
        """A GPU is waited for once in several calls, so that Python may run ahead of it."""
        return 10 if self.device == "cuda" else 1

    def turn(self, side: str, layout: str) -> Call:
        call = self.call(side, layout)

        def turn() -> None:
            for _ in range(self.calls_a_turn):
                call()
            torch.get_device_module(self.device).synchronize()

        return turn


def grow_heap(case: Case) -> None:
    """Fault in more pages than a side needs, or whichever runs first would pay for them."""
    kept = bytes_kept(*case._replace(batch_size=1, work="memory").network(False, "contiguous"))
    torch.ones(kept * case.batch_size * (6 if case.work == "training" else 3), dtype=torch.uint8)


def choose_layout(case: Case, side: str, seconds: float) -> tuple[str, Call, dict[str, float]]:
    """The faster layout, its call, and the best time of each."""
    calls = {layout: case.turn(side, layout) for layout in LAYOUTS}
    best = dict(
        zip(calls, map(min, interleaved_times(list(calls.values()), 2, seconds)), strict=True)
    )
    layout = min(best, key=best.__getitem__)
    return layout, calls[layout], best


def time_alone(case: Case, layout: str, seconds: float) -> float:
    """Stock's time in a process of its own, whose allocator has not been set up."""
    call = case.turn("stock", layout)
    call()
    return statistics.median(interleaved_times([call], 2, seconds)[0])


def timings(case: Case, options: argparse.Namespace) -> Row:
    def an_image(seconds: float) -> float:
        return round(1e3 * seconds / case.batch_size / case.calls_a_turn, 2)

    if case.device == "cpu":
        grow_heap(case)
    calls, layouts, trials = {}, {}, {}
    for side in ("unpoolx", "stock"):
        layouts[side], calls[side], best = choose_layout(case, side, options.seconds / 3)
        trials[side] = {layout: an_image(seconds) for layout, seconds in best.items()}
    torch.compiler.reset()
    for side in COMPILED_SIDES + BFLOAT16_SIDES * (case.dtype == torch.float32):
        if side not in options.without:
            # The compiler and bfloat16's kernels convolve channels-last, whatever they are given.
            calls[side] = case.turn(side, "channels-last")
            calls[side]()

    turns = interleaved_times(list(calls.values()), options.turns, options.seconds)
    medians = dict(zip(calls, map(statistics.median, turns), strict=True))
    if "default-allocator" not in options.without:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            alone = pool.submit(time_alone, case, layouts["stock"], options.seconds / 3)
            medians["default allocator"] = alone.result()
    ours = medians["unpoolx"]
    return {
        "ms an image": {side: an_image(seconds) for side, seconds in medians.items()},
        "speed-up": {
            side: round(each / ours, 2) for side, each in medians.items() if side != "unpoolx"
        },
        "layout": layouts,
        "turns": len(turns[0]),
        "range": {
            side: [an_image(min(times)), an_image(max(times))]
            for side, times in zip(calls, turns, strict=True)
        },
        "layout trials": trials,
    }


def bytes_kept(network: nn.Module, images: Tensor) -> int:
    """The storage that a forward pass keeps for backward, beside the network's own."""
    kept = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        network(images)
    own = {each.untyped_storage().data_ptr() for each in network.state_dict().values()}
    return sum(storage.nbytes() for address, storage in kept.items() if address not in own)


def peak_bytes(case: Case, side: str) -> int:
    """The most that a training step holds on the GPU, weights and optimiser included."""
    gc.collect()  # or an earlier network, freed on the way, would be taken off
    before, step = torch.cuda.memory_allocated(), case.call(side, "channels-last")
    step()
    torch.cuda.reset_peak_memory_stats()
    step()
    return torch.cuda.max_memory_allocated() - before


def memory(case: Case) -> Row:
    """The peak on a GPU. A CPU's allocator keeps no count, so there it is the bytes kept."""
    if case.device == "cuda":
        ours, stock = (peak_bytes(case, side) for side in ("unpoolx", "stock"))
    else:
        ours, stock = (bytes_kept(*case.network(stock, "contiguous")) for stock in (False, True))
    return {
        "MB an image": {
            side: round(kept / case.batch_size / 1e6, 1)
            for side, kept in (("unpoolx", ours), ("stock", stock))
        },
        "share": round(ours / stock, 3),
    }


def traffic(case: Case) -> Row:
    """Inductor's count of the bytes that a compiled training step reads and writes.

    On a CPU, UNPOOLX_BACKEND=reference gives it the graph that it has on other devices.
    """
    from torch._inductor import metrics

    log = logging.getLogger("torch._inductor.compile_fx.__inductor_metrics")
    torch._logging.set_logs(inductor_metrics=True)  # or it does not count
    log.addFilter(lambda _: False)
    torch.compiler.reset()
    counts = {}
    for side in reversed(COMPILED_SIDES):
        before = metrics.num_bytes_accessed
        case.turn(side, "channels-last")()
        counts[side] = metrics.num_bytes_accessed - before
    return {
        "MB an image": {side: round(n / case.batch_size / 1e6, 1) for side, n in counts.items()},
        "share": round(counts["unpoolx-compiled"] / counts["compiled"], 3),
    }


COUNTS = {"memory": memory, "traffic": traffic}


def measure(options: argparse.Namespace, model: str, work: str) -> Row:
    batch_size = options.batch_size or (1 if work == "inference" else BATCH_SIZES[model])
    case = Case(model, work, batch_size, tuple(options.size), options.device, options.precision)
    row = COUNTS[work](case) if work in COUNTS else timings(case, options)
    return {f"{model} {work}": {"batch size": batch_size, **row}}


def parse_options() -> argparse.Namespace:
    parser = runner.make_parser(__doc__, has_device=True)
    add = parser.add_argument
    add("--models", nargs="+", choices=list(BATCH_SIZES), default=list(BATCH_SIZES))
    add("--work", nargs="+", choices=WORK, default=WORK[:3])
    add("--without", nargs="+", choices=OPTIONAL_SIDES, default=[])
    add("--precision", choices=["auto", "float32", "bfloat16"], default="auto", help="in training")
    add("--size", nargs=2, type=int, default=[360, 480], metavar=("HEIGHT", "WIDTH"))
    add("--batch-size", type=count, help="default: 4 for ENet, 2 for the others, 1 in inference")
    add("--turns", type=count, default=3, help="least number of timed turns")
    add("--seconds", type=float, default=5, help="least time for the turns of a row")
    options = parser.parse_args()
    if any(side < 16 or side % 8 for side in options.size):
        parser.error("--size takes multiples of 8 from 16 up, as stock ENet needs")
    return options


def main() -> None:
    options = parse_options()
    keep_heap_pages()
    conditions = runner.setting(options.device) | {
        "backend": ops.backend(options.device),
        "fusion": enabled(),
        "precision": str(choose_precision(options.precision, torch.device(options.device))),
        "size": options.size,
    }
    cases = (measure(options, *each) for each in product(options.models, options.work))
    runner.run({"setting": conditions}, cases, options.out, "rows")


if __name__ == "__main__":
    main()
