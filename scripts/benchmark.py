"""Time unpoolx.ops against PyTorch's own ops.

The sides of a comparison take turns in one process, under one allocator setting, and each figure
is a median. results/README.md says how to read the tables.
"""

from collections.abc import Callable, Iterator
from typing import Any

import runner
import torch
import torch.nn.functional as F
from runner import Call, Row, interleaved_medians
from torch import Tensor

from unpoolx import ops
from unpoolx.engine.allocator import keep_heap_pages

Sides = dict[str, tuple[Call, Call]]  # by op: ours and PyTorch's

LAYOUTS = ("contiguous", "channels-last")
HEADLINE_SHAPE = (4, 64, 360, 480)
CALLS_A_GRAPH = 10
# Name, shape, dtype, and the pooling's kernel size, stride and padding.
MODEL_SHAPES = [
    ("SegNet stage 2", (4, 128, 180, 240), torch.float32, (2, 2, 0)),
    ("SegNet stage 4", (4, 512, 45, 60), torch.float32, (2, 2, 0)),
    ("ENet stage 1", (4, 16, 180, 240), torch.float32, (2, 2, 0)),
    ("DeconvNet stage 5", (8, 512, 14, 14), torch.float32, (2, 2, 0)),
    ("SWWAE 2x2", (64, 64, 28, 28), torch.float32, (2, 2, 0)),
    ("SWWAE 4x4", (64, 32, 28, 28), torch.float32, (4, 4, 0)),
    ("SWWAE 3x3", (16, 64, 24, 24), torch.float32, (3, 3, 0)),
    ("ResNet stem 3x3/2", (8, 64, 112, 112), torch.float32, (3, 2, 1)),
    ("ZFNet 3x3/2", (16, 256, 27, 27), torch.float32, (3, 2, 0)),
    ("SegNet bfloat16", (4, 128, 180, 240), torch.bfloat16, (2, 2, 0)),
    ("ResNet stem bfloat16", (8, 64, 112, 112), torch.bfloat16, (3, 2, 1)),
    ("3-D U-Net", (1, 32, 32, 64, 64), torch.float32, (2, 2, 0)),
    ("3-D 3x3x3/2", (1, 32, 32, 64, 64), torch.float32, (3, 2, 1)),
    ("1-D", (16, 64, 4096), torch.float32, (2, 2, 0)),
]


def sides(x: Tensor, kernel: int = 2, stride: int = 2, padding: int = 0) -> Sides:
    """Each op on `x`, or on its pooled values, beside PyTorch's way to the same result."""
    dims, size, window = x.dim() - 2, x.shape[2:], (kernel, stride, padding)
    pool = getattr(ops, f"max_pool{dims}d")
    torch_pool, torch_unpool = getattr(F, f"max_pool{dims}d"), getattr(F, f"max_unpool{dims}d")
    y, switches = pool(x, *window)
    _, indices = torch_pool(x, *window, return_indices=True)
    leaf, grad = x.detach().requires_grad_(), torch.randn_like(x)

    def both_ways() -> object:
        return torch.autograd.grad(ops.max_unpool(*pool(leaf, *window)), leaf, grad)

    def torch_both_ways() -> object:
        pooled = torch_pool(leaf, *window, return_indices=True)
        return torch.autograd.grad(torch_unpool(*pooled, *window, size), leaf, grad)

    def torch_pool_at() -> Tensor:
        if switches.channels_last:  # along the other axis, gather would change the layout too
            return x.flatten(2).mT.gather(1, indices.flatten(2).mT)
        return x.flatten(2).gather(2, indices.flatten(2))

    table: Sides = {
        "pool": (lambda: pool(x, *window), lambda: torch_pool(x, *window, return_indices=True)),
        "unpool": (
            lambda: ops.max_unpool(y, switches),
            lambda: torch_unpool(y, indices, *window, size),
        ),
        "round trip": (both_ways, torch_both_ways),
        "pool_at": (lambda: ops.pool_at(x, switches), torch_pool_at),
    }
    return table | sides_without_switches(x, y, kernel, stride, padding)


def backward_sides(x: Tensor) -> Sides:
    """The backward passes of a 2x2 pooling and of its unpooling, each alone."""

    def backward(function: Callable[[Tensor], Tensor], at: Tensor) -> Call:
        leaf = at.detach().requires_grad_()
        result = function(leaf)
        grad = torch.randn_like(result)
        return lambda: torch.autograd.grad(result, leaf, grad, retain_graph=True)

    (y, switches), (_, indices) = ops.max_pool2d(x, 2), F.max_pool2d(x, 2, return_indices=True)
    return {
        "pool backward": (
            backward(lambda x: ops.max_pool2d(x, 2)[0], x),
            backward(lambda x: F.max_pool2d(x, 2, return_indices=True)[0], x),
        ),
        "unpool backward": (
            backward(lambda y: ops.max_unpool(y, switches), y),
            backward(lambda y: F.max_unpool2d(y, indices, (2, 2)), y),
        ),
    }


def sides_without_switches(x: Tensor, y: Tensor, kernel: int, stride: int, padding: int) -> Sides:
    dims = x.dim() - 2
    firsts: Any = (..., *[slice(None, None, stride)] * dims)
    large = F.interpolate(y, scale_factor=stride)

    def torch_zero_unpool() -> Tensor:
        result = torch.zeros_like(large)
        result[firsts] = y
        return result

    table: Sides = {
        "zero_unpool": (lambda: ops.zero_unpool(y, stride), torch_zero_unpool),
        "zero_pool": (lambda: ops.zero_pool(x, stride), lambda: x[firsts].clone()),
        "nearest_unpool": (
            lambda: ops.nearest_unpool(y, stride),
            lambda: F.interpolate(y, scale_factor=stride),
        ),
    }
    if dims > 1:  # PyTorch has no 1-D kernel of its own
        backward = getattr(torch.ops.aten, f"avg_pool{dims}d_backward")
        window = [kernel] * dims, [stride] * dims, [padding] * dims
        table["avg_unpool"] = (
            lambda: ops.avg_unpool(y, kernel, stride, padding, output_size=x.shape),
            lambda: backward(y, x, *window, False, True, None),
        )
    return table


def recorded(call: Call) -> Call:
    """CALLS_A_GRAPH calls as a CUDA graph, whose replay runs their kernels and no Python."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_A_GRAPH):
            call()
    return graph.replay


class Bench:
    def __init__(self, device: torch.device, seconds: float, graphs: bool) -> None:
        self.device = device
        self.seconds = seconds
        self.graphs = graphs

    def tensor(
        self, shape: tuple[int, ...], layout: str, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        x = torch.randn(shape, device=self.device).to(dtype)
        return x if layout == "contiguous" else x.movedim(1, -1).contiguous().movedim(-1, 1)

    def milliseconds(self, *calls: Call) -> list[float]:
        """The median time of each call. What ran just before leaves its mark on the caches, so
        the calls take turns in both orders."""
        if self.graphs:
            return [each / CALLS_A_GRAPH for each in self._milliseconds(*map(recorded, calls))]
        return self._milliseconds(*calls)

    def _milliseconds(self, *calls: Call) -> list[float]:
        once = interleaved_medians(
            {str(i): self._run_of(call, 1) for i, call in enumerate(calls)}, 1
        )
        # Short calls are timed in runs, which on a GPU must outlast starting and waiting for it.
        least = 3e-3 if self.device.type == "cuda" else 1e-3
        repeats = {name: max(1, int(least / seconds)) for name, seconds in once.items()}
        runs = {name: self._run_of(calls[int(name)], count) for name, count in repeats.items()}
        turn = sum(once[name] * count for name, count in repeats.items())
        rounds = max(3, int(self.seconds / turn / 2))
        forth, back = (
            interleaved_medians(runs, rounds),
            interleaved_medians(dict(reversed(runs.items())), rounds),
        )
        return [1e3 * (forth[name] + back[name]) / 2 / count for name, count in repeats.items()]

    def _run_of(self, call: Call, count: int) -> Call:
        def run() -> None:
            for _ in range(count):
                call()
            if self.device.type == "cuda":
                torch.cuda.synchronize(self.device)

        return run

    def headline(self) -> Iterator[Row]:
        """Standard normal float32 4x64x360x480, against `x.clone()`."""
        for layout in LAYOUTS:
            x = self.tensor(HEADLINE_SHAPE, layout)
            table = sides(x)
            # An op reads or writes the large tensor, the small one and the switches.
            one_way = x.nbytes * 5 / 4 + ops.max_pool2d(x, 2)[1].nbytes
            for op, passes in (("pool", 1), ("unpool", 1), ("round trip", 4)):
                ours, theirs, clone = self.milliseconds(*table[op], x.clone)
                yield {
                    "op": op,
                    "layout": layout,
                    "ours ms": ours,
                    "torch ms": theirs,
                    "torch / ours": theirs / ours,
                    "clone ms": clone,
                    "ours / clone": ours / clone,
                    "torch / clone": theirs / clone,
                    "of copy bandwidth": (passes * one_way / ours) / (2 * x.nbytes / clone),
                }

    def models(self) -> Iterator[Row]:
        """PyTorch's time over ours, on the shapes of real models, after a ReLU."""
        for name, shape, dtype, window in MODEL_SHAPES:
            for layout in LAYOUTS if len(shape) > 3 else LAYOUTS[:1]:
                row: Row = {"case": name, "shape": "x".join(map(str, shape)), "layout": layout}
                x = self.tensor(shape, layout, dtype).relu_()
                for op, calls in sides(x, *window).items():
                    ours, theirs = self.milliseconds(*calls)
                    row[op] = theirs / ours
                yield row

    def overhead(self) -> Iterator[Row]:
        """One call on 1x1x4x4."""
        x = self.tensor((1, 1, 4, 4), "contiguous")
        for op, calls in (sides(x) | backward_sides(x)).items():
            ours, theirs = self.milliseconds(*calls)
            yield {"op": op, "ours us": 1e3 * ours, "torch us": 1e3 * theirs}

    def scaling(self) -> Iterator[Row]:
        """1x64x360x480 against ten times its height."""
        for layout in LAYOUTS:
            small, large = (sides(self.tensor((1, 64, rows, 480), layout)) for rows in (360, 3600))
            for op in ("pool", "unpool"):
                once, tenfold = self.milliseconds(small[op][0], large[op][0])
                row = {"op": op, "layout": layout, "1x ms": once, "10x ms": tenfold}
                yield {**row, "ratio": tenfold / once}

    def memory(self) -> Iterator[Row]:
        """The bytes that a 2x2 pooling keeps for backward."""
        for shape in ((1, 8, 32, 32), HEADLINE_SHAPE):
            x = self.tensor(shape, "contiguous").requires_grad_()
            yield {
                "shape": "x".join(map(str, shape)),
                "ours bytes": bytes_kept(ops.max_pool2d, x),
                "torch bytes": bytes_kept(F.max_pool2d, x),
            }


def bytes_kept(pool: Callable[[Tensor, int], object], x: Tensor) -> int:
    kept = []

    def note(tensor: Tensor) -> Tensor:
        kept.append(tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        pool(x, 2)
    return sum(kept)


def rounded(value: object) -> object:
    return round(value, 3 if value < 1 else 2) if isinstance(value, float) else value


def main() -> None:
    tables = ["headline", "models", "overhead", "scaling", "memory"]
    parser = runner.make_parser(__doc__, has_device=True)
    parser.add_argument("--only", nargs="+", choices=tables, default=tables, help="these tables")
    parser.add_argument("--seconds", type=float, default=0.15, help="least time a comparison")
    parser.add_argument("--graphs", action="store_true", help="time CUDA kernels without Python")
    arguments = parser.parse_args()
    if arguments.graphs and arguments.device != "cuda":
        parser.error("--graphs needs --device cuda")

    keep_heap_pages()  # page faults would otherwise outweigh the ops, on every side
    torch.manual_seed(0)
    device = torch.device(arguments.device)
    about = runner.setting(device) | {"backend": ops.backend(device), "graphs": arguments.graphs}
    ops.max_pool2d(torch.zeros(1, 1, 2, 2, device=device), 2)  # builds the shortcut for all tables
    bench = Bench(device, arguments.seconds, arguments.graphs)

    def table(name: str) -> Row:
        rows = getattr(bench, name)
        print(f"\n{rows.__doc__}")
        return {name: [{key: rounded(value) for key, value in row.items()} for row in rows()]}

    runner.run(about, map(table, arguments.only), arguments.out)


if __name__ == "__main__":
    main()
