"""A quick comparison of native kernels with the reference, for a device's first use."""

import itertools
from typing import Any

import torch

from . import reference
from .geometry import pooling_geometry

DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.uint8, torch.int8)


def disagreement(kernels: Any, device: torch.device) -> str | None:
    """The first case in which `kernels` on `device` differ from the reference on the CPU."""
    # Small whole numbers: they tie often, and their sums are exact in every type.
    generator = torch.Generator().manual_seed(0)
    elements = torch.randint(0, 8, (2, 16, 5, 16), generator=generator, device="cpu")
    geometries = pooling_geometry((5, 16), 2, ceil_mode=True), pooling_geometry((5, 16), 3, 2, 1)
    for geometry, channels_last, dtype in itertools.product(geometries, (False, True), DTYPES):
        x = elements.to(dtype)
        y, packed = reference.max_pool(x, geometry, channels_last)
        where = packed, geometry, channels_last
        expected = y, packed, reference.spread(y, *where), reference.collect(x, *where)

        x, y, packed = x.to(device), y.to(device), packed.to(device)
        flat = geometry.flat()
        try:
            actual = (
                *kernels.max_pool(x, flat, channels_last),
                kernels.spread(y, packed, flat, channels_last),
                kernels.collect(x, packed, flat, channels_last),
            )
        except RuntimeError as error:  # such as a binary that has no code for this GPU
            return str(error)
        for name, got, want in zip(
            ("maxima", "switches", "spread", "collect"), actual, expected, strict=True
        ):
            if not torch.equal(got.cpu(), want):
                layout = "channels-last" if channels_last else "contiguous"
                return f"wrong {name} for {layout} {dtype}, kernel {geometry.kernel_size}"
    return None
