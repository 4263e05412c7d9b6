"""Which layers do just what their class is known to do, so that a kernel may stand in for them."""

from collections.abc import Iterable
from types import BuiltinFunctionType
from typing import Any, TypeGuard, TypeVar

import torch.nn.functional as F
from torch import Tensor, nn

from unpoolx import ops
from unpoolx.ops.fused import steps
from unpoolx.ops.torch_internals import PRIVATE_METHODS, has_hooks

Layer = TypeVar("Layer", bound=nn.Module)


class AddShortcut(nn.Module):
    """Adds the shortcut of the `Residual` around it, padded with channels of zeros if narrower."""

    takes_extra_inputs = True

    def forward(self, x: Tensor, shortcut: Tensor) -> Tensor:
        return steps.add_leading(x, shortcut)


# The methods that a call of a known layer goes through, where its class has them.
METHODS = ("forward", *PRIVATE_METHODS, "__iter__", "_settings", "main", "branch")
# What torch's layers leave their work to.
FUNCTIONS: dict[Any, str] = {
    nn.Conv2d: "conv2d",
    nn.ConvTranspose2d: "conv_transpose2d",
    nn.BatchNorm2d: "batch_norm",
    nn.SyncBatchNorm: "batch_norm",
    nn.ReLU: "relu",
    nn.PReLU: "prelu",
    nn.Dropout2d: "dropout2d",
    nn.ZeroPad2d: "pad",
    nn.MaxPool2d: "max_pool2d",
    nn.MaxUnpool2d: "max_unpool2d",
}
SEQUENCES: list[Any] = [nn.Sequential]  # the containers that their children may replace
RESIDUALS: list[Any] = []
_PATCHED = object()  # stands for what had been replaced before this module was imported


def _is_library(function: Any) -> bool:
    """Whether torch or unpoolx defines `function`. A wrapper can copy names, but not globals."""
    home = getattr(function, "__globals__", {}).get("__name__", "")
    return home.startswith(("torch.", "unpoolx.")) and not hasattr(function, "__wrapped__")


def _original_method(kind: type, name: str) -> Any:
    method = getattr(kind, name)
    names = [f"{base.__name__}.{name}" for base in kind.__mro__]
    return method if _is_library(method) and method.__qualname__ in names else _PATCHED


def _original_function(name: str) -> Any:
    function = getattr(F, name)
    is_torchs = isinstance(function, BuiltinFunctionType) or _is_library(function)
    return function if is_torchs and function.__name__ == name else _PATCHED


_ORIGINAL_FUNCTIONS = {name: _original_function(name) for name in FUNCTIONS.values()}
_ORIGINAL_METHODS: dict[Any, dict[str, Any]] = {}


def register(*kinds: type) -> None:
    """Note the methods of these classes, so that `runs_as` notices others in their place."""
    for kind in kinds:
        names = [name for name in METHODS if hasattr(kind, name)]
        _ORIGINAL_METHODS[kind] = {name: _original_method(kind, name) for name in names}


register(*FUNCTIONS, nn.Identity, nn.Sequential, AddShortcut)
register(ops.MaxPool2d, ops.MaxUnpool, ops.ZeroUnpool, ops.NearestUnpool)


def is_stock(layer: Any, kind: type[Layer]) -> TypeGuard[Layer]:
    """Subclasses of torch's layers may do more than `forward` shows, as parametrisations do."""
    return type(layer) is kind and runs_as(layer, kind)


def runs_as(layer: Any, kind: type[Layer]) -> TypeGuard[Layer]:
    """Whether `layer` is a `kind`, or a subclass, and a call of it runs just that class's code."""
    if not isinstance(layer, kind):
        return False
    for name, method in _ORIGINAL_METHODS[kind].items():
        if getattr(type(layer), name) is not method or name in layer.__dict__:
            return False
    if (
        kind in FUNCTIONS
        and getattr(F, FUNCTIONS[kind]) is not _ORIGINAL_FUNCTIONS[FUNCTIONS[kind]]
    ):
        return False
    return type(layer).__call__ is nn.Module.__call__ and not has_hooks(layer)


def runs_as_any(layer: Any, kinds: Iterable[Any]) -> bool:
    return any(runs_as(layer, kind) for kind in kinds)


def iterates_plainly(sequence: nn.Sequential) -> bool:
    """Whether `sequence` gives its children in order, and so the same layers each time."""
    return type(sequence).__iter__ is _ORIGINAL_METHODS[nn.Sequential]["__iter__"]


def is_foreign(layer: nn.Module) -> bool:
    """Whether a call of `layer` runs a user's code, which may change other layers."""
    return any(
        not _is_library(getattr(type(each), "forward", None)) or has_hooks(each)
        for each in layer.modules()
    )


def flatten(layers: Iterable[nn.Module]) -> list[nn.Module]:
    """The layers, with plain sequences replaced by their children."""
    flat: list[nn.Module] = []
    for layer in layers:
        if isinstance(layer, nn.Sequential) and runs_as_any(layer, SEQUENCES):
            flat += flatten(layer)
        elif not is_stock(layer, nn.Identity):
            flat.append(layer)
    return flat


def takes_extra_inputs(layer: nn.Module) -> bool:
    """Whether `layer` is or holds a decoder, which takes switches, or an `AddShortcut`."""
    if isinstance(layer, (ops.MaxUnpool, ops.SoftUnpool, nn.MaxUnpool2d)):
        return True
    if hasattr(layer, "takes_extra_inputs"):
        return bool(layer.takes_extra_inputs)
    return any(takes_extra_inputs(child) for child in layer.children())


def keeps_size(conv: nn.Conv2d) -> bool:
    """Whether `conv` is a dense, size-keeping convolution by an odd square kernel."""
    size = conv.weight.shape[-1]  # torch does not read `kernel_size`
    return (
        size % 2 == 1
        and conv.weight.shape[2:] == (size, size)
        and conv.padding in ("same", (size // 2, size // 2))
        and (conv.stride, conv.dilation) == ((1, 1), (1, 1))
        and (conv.groups, conv.padding_mode) == (1, "zeros")
    )


def pools_blocks(pool: Any) -> bool:
    """Whether the windows of a pooling or unpooling layer are the 2x2 blocks of its map."""
    return (
        pool.kernel_size in (2, (2, 2))
        and pool.stride in (2, (2, 2), None)
        and pool.padding in (0, (0, 0))
        and getattr(pool, "dilation", 1) in (1, (1, 1))
    )
