"""Which layers do just what their class is known to do, so that a kernel may stand in for them."""

from collections.abc import Iterable
from typing import Any, TypeGuard, TypeVar

from torch import Tensor, nn

from unpoolx import ops
from unpoolx.ops.fused.steps import add_leading
from unpoolx.ops.torch_internals import has_hooks

Layer = TypeVar("Layer", bound=nn.Module)


class AddShortcut(nn.Module):
    """Adds the shortcut of the `Residual` around it, padded with channels of zeros if narrower."""

    takes_side_inputs = True

    def forward(self, x: Tensor, shortcut: Tensor) -> Tensor:
        return add_leading(x, shortcut)


_KNOWN = (
    *(nn.Conv2d, nn.ConvTranspose2d, nn.BatchNorm2d, nn.SyncBatchNorm, nn.ReLU, nn.PReLU),
    *(nn.Dropout2d, nn.Identity, nn.ZeroPad2d, nn.MaxPool2d, nn.MaxUnpool2d, nn.Sequential),
    *(ops.MaxPool2d, ops.MaxUnpool, ops.ZeroUnpool, ops.NearestUnpool, AddShortcut),
)
# As they were on import, so that a patched class is noticed. The containers add their own.
FORWARDS: dict[Any, Any] = {kind: kind.forward for kind in _KNOWN}
SEQUENCES: list[Any] = [
    nn.Sequential.forward
]  # of the containers that may be replaced by their children
RESIDUALS: list[Any] = []
ORIGINALS: dict[type, type] = {}  # of the classes that `accelerate` has derived


def type_of(layer: nn.Module) -> Any:
    return ORIGINALS.get(type(layer), type(layer))


def is_stock(layer: Any, kind: type[Layer]) -> TypeGuard[Layer]:
    """Subclasses of torch's layers may do more than `forward` shows, as parametrisations do."""
    return type_of(layer) is kind and runs_as(layer, kind)


def runs_as(layer: Any, kind: type[Layer]) -> TypeGuard[Layer]:
    """Whether `layer` is a `kind`, or a subclass that adds nothing to its call."""
    return has_forward(layer, (FORWARDS[kind],))


def has_forward(layer: Any, forwards: Iterable[Any]) -> bool:
    return (
        getattr(type(layer), "forward", None) in forwards
        and type_of(layer).__call__ is nn.Module.__call__
        and not has_hooks(layer)
    )


def flatten(layers: Iterable[nn.Module]) -> list[nn.Module]:
    """The layers, with plain sequences replaced by their children."""
    flat: list[nn.Module] = []
    for layer in layers:
        if isinstance(layer, nn.Sequential) and has_forward(layer, SEQUENCES):
            flat += flatten(layer)
        elif not is_stock(layer, nn.Identity):
            flat.append(layer)
    return flat


def takes_side_inputs(layer: nn.Module) -> bool:
    """Whether `layer` is or holds a decoder, which takes switches, or an `AddShortcut`."""
    if isinstance(layer, (ops.MaxUnpool, ops.SoftUnpool, nn.MaxUnpool2d)):
        return True
    if hasattr(layer, "takes_side_inputs"):
        return bool(layer.takes_side_inputs)
    return any(takes_side_inputs(child) for child in layer.children())


def keeps_size(conv: nn.Conv2d) -> bool:
    """Whether `conv` is a dense, size-keeping convolution by an odd square kernel."""
    size = conv.kernel_size[0]
    return (
        size % 2 == 1
        and conv.kernel_size == (size, size)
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
