"""How far an exported file agrees with the torch model.

Rounding can flip a switch between two nearly equal cells, which moves a few outputs a long way.
So the measure is the share of pixels that agree, and not the largest difference.
"""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from unpoolx.export.wrapper import ExportWrapper, Runner, as_tuple
from unpoolx.ops.fused.setting import fusion

TOLERANCE = 1 / 255  # of an image's values


@torch.no_grad()
@fusion(False)  # the plain layers define the model, and need no compiler
def agreement(
    wrapper: ExportWrapper, run: Runner, batches: Iterable[Mapping[str, Tensor]]
) -> dict[str, list[tuple[int, int]]]:
    """For each output and batch, how many pixels (or images) agree, and how many there are."""
    counts: dict[str, list[tuple[int, int]]] = {name: [] for name in wrapper.outputs}
    for inputs in batches:
        pairs = zip(as_tuple(wrapper(*inputs.values())), as_tuple(run(inputs)), strict=True)
        for name, (expected, exported) in zip(wrapper.outputs, pairs, strict=True):
            if expected.shape != exported.shape:
                agrees = torch.zeros_like(expected if name == "classes" else expected[:, 0]).bool()
            elif name == "logits":
                agrees = expected.max(1).indices == exported.max(1).indices
                agrees &= exported.isfinite().all(1)
            elif name == "classes":
                agrees = expected == exported
            else:
                agrees = ((expected - exported).abs() <= TOLERANCE).all(1)
            counts[name].append((int(agrees.sum()), agrees.numel()))
    return counts
