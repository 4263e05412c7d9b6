"""Pooling that remembers where its maxima were, and the ways back up. See docs/ops.md."""

if __name__ != "unpoolx.ops":
    # A second copy of the module would register the torch ops twice.
    raise ImportError("import this package as `from unpoolx import ops`, not as `import ops`")

import torch.fx as _fx

from .fused.conv import unpool_conv2d
from .geometry import Geometry
from .max_pool import max_pool1d, max_pool2d, max_pool3d, max_unpool, pool_at
from .modules import (
    AvgUnpool,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
    MaxUnpool,
    NearestUnpool,
    PoolAt,
    SoftPool2d,
    SoftUnpool,
    ZeroPool,
    ZeroUnpool,
)
from .native import backend
from .soft import SoftSwitches, soft_pool2d, soft_unpool
from .switches import Switches
from .transposed import SizedConvTranspose2d, bilinear_, conv_transpose
from .upsample import avg_unpool, nearest_unpool, zero_pool, zero_unpool

__all__ = [
    "AvgUnpool",
    "Geometry",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool",
    "NearestUnpool",
    "PoolAt",
    "SizedConvTranspose2d",
    "SoftPool2d",
    "SoftSwitches",
    "SoftUnpool",
    "Switches",
    "ZeroPool",
    "ZeroUnpool",
    "avg_unpool",
    "backend",
    "bilinear_",
    "conv_transpose",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool",
    "nearest_unpool",
    "pool_at",
    "soft_pool2d",
    "soft_unpool",
    "unpool_conv2d",
    "zero_pool",
    "zero_unpool",
]

# torch.fx records a call of an op as one node, since the ops branch on shapes.
for _name in __all__:
    if _name.islower():
        _fx.wrap(_name)
