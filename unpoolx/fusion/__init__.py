"""Models say what is computed, in stock layers, and this package how. See docs/performance.md."""

from unpoolx.fusion.containers import OutputSize, Residual, Sequential, UpConv
from unpoolx.fusion.plan import run
from unpoolx.fusion.recognise import AddShortcut
from unpoolx.fusion.stock import accelerate
from unpoolx.fusion.transposed import enlarge_inside_rim
from unpoolx.ops.fused.layers_library import channels_first as contiguous

__all__ = [
    "AddShortcut",
    "OutputSize",
    "Residual",
    "Sequential",
    "UpConv",
    "accelerate",
    "contiguous",
    "enlarge_inside_rim",
    "run",
]
