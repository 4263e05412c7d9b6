"""Time an upsampling and its convolution, forward and backward, against stock PyTorch on the CPU.

    python scripts/benchmark_unpool_conv.py --out results/unpool_conv.json

results/README.md says how to read the tables.
"""

from collections.abc import Callable
from unittest import mock

import runner
import torch
import torch.nn.functional as F
from runner import LAYOUTS, Row, interleaved_medians
from torch import Tensor, nn

from unpoolx import fusion, ops
from unpoolx.engine.allocator import keep_heap_pages
from unpoolx.models.decoders import make_decoder
from unpoolx.ops.fused import tiles

SIZE = (180, 240)  # of the output
LAYERS = {"7x7, 64 channels": (7, 64), "3x3, 128 channels": (3, 128)}
DECODERS = ("switch", "zero", "nearest", "bilinear", "transpose")

Pass = Callable[[], tuple[Tensor, ...]]


class Layer:
    """One convolution, the pooled map before it and a gradient after it, in one layout."""

    def __init__(self, kernel: int, channels: int, layout: torch.memory_format) -> None:
        torch.manual_seed(0)
        large, self.grad = (
            torch.randn(1, channels, *SIZE).contiguous(memory_format=layout) for _ in range(2)
        )
        self.y, self.switches = ops.max_pool2d(large, 2)
        self.y.requires_grad_()
        self.indices = F.max_pool2d(large, 2, return_indices=True)[1]
        self.conv = nn.Conv2d(channels, channels, kernel, padding=kernel // 2)
        self.conv.weight.data = self.conv.weight.data.contiguous(memory_format=layout)

    def both_ways(self, forward: Callable[[Tensor], Tensor], *more: Tensor) -> Pass:
        """A pass that returns the output, and the gradients of the input, weight and bias."""

        def run() -> tuple[Tensor, ...]:
            output, inputs = forward(self.y), (self.y, *self.conv.parameters(), *more)
            return output, *torch.autograd.grad(output, inputs, self.grad.to(output.dtype))

        return run

    def fused(self, y: Tensor) -> Tensor:
        return ops.unpool_conv2d(y, self.switches, self.conv.weight, self.conv.bias)

    def stock(self, y: Tensor) -> Tensor:
        return self.conv(F.max_unpool2d(y, self.indices, (2, 2)))

    def exact(self, y: Tensor) -> Tensor:
        weight, bias = (parameter.double() for parameter in self.conv.parameters())
        return F.conv2d(
            F.max_unpool2d(y.double(), self.indices, (2, 2)), weight, bias, padding="same"
        )


def without_tiles(run: Pass) -> Pass:
    """The form that GPUs and the reference backend get."""
    return mock.patch.object(tiles, "suits", lambda *_: False)(run)


def stock_passes(layers: dict[str, Layer], compiled: bool = False) -> dict[str, Pass]:
    return {
        layout: layer.both_ways(
            torch.compile(layer.stock, dynamic=False) if compiled else layer.stock
        )
        for layout, layer in layers.items()
    }


def compare(layers: dict[str, Layer], rounds: int, compiled: bool) -> dict[str, float]:
    passes = {f"fused, {name}": layer.both_ways(layer.fused) for name, layer in layers.items()}
    passes |= {f"stock, {name}": run for name, run in stock_passes(layers).items()}
    if compiled:
        passes |= {f"compiled, {name}": run for name, run in stock_passes(layers, True).items()}
    return interleaved_medians(passes, rounds)


def time_decoder(layer: Layer, name: str, rounds: int) -> dict[str, float]:
    decoder = make_decoder(name, layer.conv.in_channels)
    switches, conv, learned = layer.switches, layer.conv, list(decoder.parameters())
    fused = layer.both_ways(lambda y: fusion.run([decoder, conv], y, switches), *learned)
    plain = layer.both_ways(lambda y: conv(decoder(y, switches)), *learned)
    return interleaved_medians(
        {"tiles": fused, "library": without_tiles(fused), "plain": plain}, rounds
    )


def errors(layer: Layer) -> dict[str, list[float]]:
    """The largest error of the output and of two gradients, over their largest value."""
    exact = layer.both_ways(layer.exact)()[:3]
    return {
        name: [
            ((found - true).abs().max() / true.abs().max()).item()
            for found, true in zip(layer.both_ways(forward)(), exact, strict=False)
        ]
        for name, forward in (("fused", layer.fused), ("stock", layer.stock))
    }


def main() -> None:
    parser = runner.make_parser(__doc__)
    parser.add_argument("--rounds", type=runner.count, default=9, help="timed passes of each side")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    arguments = parser.parse_args()
    if not tiles.available():
        parser.error("the native kernels are not available, so there is nothing to compare")
    rounds, few = arguments.rounds, (arguments.rounds + 1) // 2

    cases = {
        name: {layout: Layer(*shape, memory) for layout, memory in LAYOUTS.items()}
        for name, shape in LAYERS.items()
    }
    # The allocator cannot be set back, so its default comes first.
    untuned = {name: compare(layers, few, compiled=False) for name, layers in cases.items()}
    keep_heap_pages()

    def measure(name: str) -> Row:
        seconds = compare(cases[name], rounds, not arguments.no_compile)
        seconds |= {f"{side}, default allocator": time for side, time in untuned[name].items()}
        stock = min(seconds[f"stock, {layout}"] for layout in LAYOUTS)
        layer = cases[name]["channels-last"]
        figures = {
            "seconds": seconds,
            "speed-up": {side: round(stock / time, 2) for side, time in seconds.items()},
            "decoders": {decoder: time_decoder(layer, decoder, few) for decoder in DECODERS},
            "errors": errors(layer),
        }
        return {name: figures}

    runner.run(runner.setting() | {"rounds": rounds}, map(measure, cases), arguments.out, "layers")


if __name__ == "__main__":
    main()
