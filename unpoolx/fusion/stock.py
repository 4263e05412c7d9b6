"""`accelerate`: fusion for a network of stock layers that knows nothing of unpoolx."""

from typing import Any, TypeVar

from torch import Tensor, nn

from unpoolx.fusion.groups import Group
from unpoolx.fusion.guards import cached
from unpoolx.fusion.indices import unpool
from unpoolx.fusion.plan import Deferred, plan
from unpoolx.fusion.recognise import is_stock, runs_as
from unpoolx.ops.arguments import is_channels_last
from unpoolx.ops.fused.layers_library import can_fuse, channels_first
from unpoolx.ops.fused.recompute import forget
from unpoolx.ops.fused.setting import applies
from unpoolx.ops.torch_internals import CallOverride, plain_call

Network = TypeVar("Network", bound=nn.Module)

_LAYERS = (nn.Conv2d, nn.ConvTranspose2d, nn.BatchNorm2d, nn.MaxPool2d, nn.MaxUnpool2d)


def accelerate(model: Network) -> Network:
    """Make `model` faster on the CPU, in place, and return it.

    Its convolutions, BatchNorms, poolings and `nn.Sequential`s run fused kernels in each call in
    which they are stock. Their classes and the state dict stay the same, and so do the results
    but for rounding. Under autocast they may be bfloat16 where torch's unpooling gives float32.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate takes a torch.nn.Module, not {type(model).__name__}")
    for layer in model.modules():
        if type(layer) in _LAYERS or getattr(type(layer), "forward", None) is nn.Sequential.forward:
            _Accelerated.install(layer)
    return model


class _Accelerated(CallOverride):
    """Pickled networks name this class."""

    def call(self, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        x: Any = args[0] if args else kwargs.get("input")
        if can_fuse(x):
            if is_stock(layer, nn.MaxUnpool2d):
                return unpool(layer, *args, **kwargs)
            if len(args) + len(kwargs) == 1 and (groups := _plan_of(layer, x)):
                # The caller's code may edit maps unseen, so backward must not remake them.
                return forget(_execute(groups, forget(x)))
        return plain_call(layer, *args, **kwargs)


def _new(kind: Any) -> Any:
    """Networks that release 0.1 pickled name this function."""
    layer = kind.__new__(kind)
    _Accelerated.install(layer)
    return layer


def _plan_of(layer: nn.Module, x: Tensor) -> list[Group]:
    """Empty if `layer` is to be called as it is."""
    if runs_as(layer, nn.Sequential):
        return cached(layer, plan)
    if type(layer) not in _LAYERS or not applies(*_weights(layer)):
        return []
    if type(layer) is nn.BatchNorm2d and _is_nchw(x):  # alone, it would not repay two transposes
        return []
    return [each for each in plan([layer]) if each.is_fused]


def _weights(layer: nn.Module) -> tuple[Any, Any]:
    return getattr(layer, "weight", None), getattr(layer, "bias", None)


def _execute(groups: list[Group], x: Any) -> Any:
    """The kernels prefer channels-last, but other code gets the layout that torch would give it."""
    nchw = False
    for index, each in enumerate(groups):
        if not each.is_fused:
            x = _execute(plan(each.layers), x) if isinstance(each, Deferred) else each(x, ())
            continue
        if index == 0 or not groups[index - 1].is_fused:
            nchw = _is_nchw(x)
        nchw = nchw and _is_nchw(getattr(each.layers[0], "weight", None))
        leaves_nchw = nchw and (index + 1 == len(groups) or not groups[index + 1].is_fused)
        x = each.as_stock(x, leaves_nchw)
        if leaves_nchw:
            x = tuple(map(_to_nchw, x)) if isinstance(x, tuple) else _to_nchw(x)
    return x


def _is_nchw(x: Any) -> bool:
    return not (isinstance(x, Tensor) and x.dim() == 4 and is_channels_last(x))


def _to_nchw(x: Any) -> Any:
    return channels_first(x) if isinstance(x, Tensor) else x
