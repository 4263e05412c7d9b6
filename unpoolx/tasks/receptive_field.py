"""Measures how a model's input may be cut along an axis without changing its result.

The model runs on thin strips, so this holds for any layers: nothing is inferred from their types.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor

from unpoolx.errors import UserError
from unpoolx.models.normalise import black_and_white
from unpoolx.models.registry import Model
from unpoolx.ops.fused.setting import fusion

GRIDS = range(32, 257, 32)  # each total stride in common use divides one, as do windows of 7
LONGEST_STRIP = 3072
TOLERANCE = 1e-3  # of the scores' spread
LEAST_SHARE = 0.97  # of the pixels within it: rounding can flip a switch


class Cut(NamedTuple):
    """A part gives the whole's result from `reach` pixels inside its cut edges.

    It must start at a multiple of `grid`, and end a multiple of it before the far edge.
    """

    grid: int
    reach: int


@dataclass
class _Known:
    weights: bytes = b""
    cuts: dict[tuple[int, int, int], Cut | None] = field(default_factory=dict)


_KNOWN: WeakKeyDictionary[Model, _Known] = WeakKeyDictionary()


@torch.no_grad()
def measure(model: Model, axis: int, side: int) -> Cut | None:
    """For `side` pixels along `axis`, which is -2 or -1. None if the result depends on them all."""
    sums = torch.stack([weight.float().sum() for weight in model.parameters()])
    weights = sums.cpu().numpy().tobytes()
    if _KNOWN.setdefault(model, _Known()).weights != weights:
        _KNOWN[model] = _Known(weights)
    cuts = _KNOWN[model].cuts
    for grid in GRIDS:
        # The remainder stays, since it decides how a model pads and interpolates.
        length = side if side <= LONGEST_STRIP else LONGEST_STRIP - -side % grid
        if (key := (axis, grid, length)) not in cuts:
            # A model may refuse a strip for its size.
            with suppress(RuntimeError, ValueError, AssertionError, IndexError, UserError):
                cuts[key] = _on_a_strip(model, axis, grid, length)
        if cut := cuts.setdefault(key, None):
            return cut if cut.reach < length // 2 - grid else None
    return None


def _on_a_strip(model: Model, axis: int, grid: int, length: int) -> Cut | None:
    """None if a cut on this grid changes the result. A reach may be as long as the strip shows."""

    def run(strip: Tensor) -> Tensor:
        with _plain_layers(strip.device):
            return model(strip.transpose(axis, -1).clone()).transpose(axis, -1).float()

    random = torch.Generator().manual_seed(0)
    strip = _strip(model, grid, length, random)
    whole = run(strip)

    # NaN and infinity pass through any weight, also one that is still zero.
    start, spoilt = length // 2 // grid * grid, strip.clone()
    band = spoilt[..., start : start + grid]
    poisons = torch.tensor([torch.nan, torch.inf, -torch.inf])
    band.copy_(poisons[torch.randint(3, band.shape, generator=random)])
    is_same = run(spoilt).isclose(whole, rtol=0, atol=0, equal_nan=True)
    changed = (~is_same).flatten(0, -2).any(0).nonzero().flatten().tolist() or [start]
    reach = max(start - changed[0], changed[-1] + 1 - start - grid, 0)
    if reach >= length // 2 - grid:
        return Cut(grid, reach)

    # The far part is shifted by one step of the grid, and the near part is of another size.
    margin = -(-reach // grid) * grid
    far = run(strip[..., grid:])[..., margin:]
    near = run(strip[..., : start + margin + length % grid])[..., :start]
    tolerance = TOLERANCE * float(whole.std((-2, -1)).max().nan_to_num())
    for part, expected in (far, whole[..., grid + margin :]), (near, whole[..., :start]):
        is_close = part.isclose(expected, atol=tolerance, equal_nan=True).all(1)
        if is_close.float().mean() < LEAST_SHARE:
            return None
    return Cut(grid, reach)


def _strip(model: Model, across: int, length: int, random: torch.Generator) -> Tensor:
    """Noise at several scales, so that deep layers too see it vary."""
    statistics = model.arguments.get("band_statistics")
    channels = len(statistics["mean"]) if statistics else 3
    if model.task != "segmentation":
        channels = model.arguments["channels"]
    scales = [
        torch.rand(1, channels, across // cell + 1, length // cell + 1, generator=random)
        for cell in (1, 7, 50)
    ]
    strip = torch.stack([F.interpolate(each, (across, length)) for each in scales]).mean(0)
    if statistics:
        strip = torch.lerp(*black_and_white(statistics), strip)
    return strip.to(next(model.parameters()))


@contextmanager
def _plain_layers(device: torch.device) -> Iterator[None]:
    """In full precision, and without transforms of whole blocks, which would spread a NaN."""
    had_cudnn, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        with fusion(False), torch.autocast(device.type, enabled=False):
            yield
    finally:
        torch.backends.cudnn.enabled = had_cudnn
