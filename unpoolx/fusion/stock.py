"""`accelerate`: fusion for a network of stock layers that knows nothing of unpoolx."""

import functools
from typing import Any, TypeVar

from torch import Tensor, nn

from unpoolx.fusion.convolutions import Convolution
from unpoolx.fusion.guards import cached
from unpoolx.fusion.indices import note_switches, switches_of, unpool
from unpoolx.fusion.plan import plan
from unpoolx.fusion.recognise import FORWARDS, ORIGINALS, has_forward, type_of
from unpoolx.fusion.runs import Run
from unpoolx.ops.arguments import is_channels_last
from unpoolx.ops.fused.layers_library import can_fuse, channels_first
from unpoolx.ops.fused.setting import applies

Network = TypeVar("Network", bound=nn.Module)

_LAYERS = (nn.Conv2d, nn.ConvTranspose2d, nn.BatchNorm2d, nn.MaxPool2d, nn.MaxUnpool2d)


def accelerate(model: Network) -> Network:
    """Make `model` faster on the CPU, in place, and return it.

    Its convolutions, BatchNorms, poolings and `nn.Sequential`s become subclasses that run fused
    kernels. The state dict and the results stay the same, and all other layers are left alone.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate takes a torch.nn.Module, not {type(model).__name__}")
    for layer in model.modules():
        kind: Any = type_of(layer)
        is_sequence = isinstance(layer, nn.Sequential) and kind.forward is FORWARDS[nn.Sequential]
        if kind in _LAYERS or (is_sequence and kind.__call__ is nn.Module.__call__):
            layer.__class__ = _accelerated(kind)
    return model


@functools.cache
def _accelerated(kind: Any) -> Any:
    """A subclass with the same `forward`, which is what tracers and TorchScript read."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (
            type(self) is derived
            and args
            and can_fuse(args[0])
            and applies(*self.parameters(recurse=False))
            and has_forward(self, FORWARDS.values())
        ):
            if kind is nn.MaxUnpool2d:
                return unpool(self, *args, **kwargs)
            if len(args) == 1 and not kwargs:
                return _run(self, args[0])
        return kind.__call__(self, *args, **kwargs)

    def reduce(self: Any, protocol: int) -> Any:
        if type(self) is not derived:
            return kind.__reduce_ex__(self, protocol)
        return _new, (kind,), self.__getstate__()

    class Alike(type(kind)):  # type: ignore[misc]
        """People's code picks layers by `type(layer) == nn.Conv2d`, and would pass these over."""

        def __eq__(cls, other: object) -> bool:
            return cls is other or (cls.__base__ is kind and other is kind)

        def __hash__(cls) -> int:
            return hash(kind)

    # torch.fx tells its leaves by their module, and people's code tells layers by their name.
    members = {"__call__": call, "__reduce_ex__": reduce, "__module__": kind.__module__}
    derived: Any = Alike(kind.__name__, (kind,), members)
    ORIGINALS[derived] = kind
    return derived


def _new(kind: Any) -> Any:
    """Pickled networks name this function, so it must stay."""
    return kind.__new__(_accelerated(kind))


def _run(layer: Any, x: Any) -> Any:
    """The kernels prefer channels-last, but other code gets the layout that torch would give it."""
    runs = cached(layer, plan) if isinstance(layer, nn.Sequential) else plan([layer])
    planar = False
    for index, each in enumerate(runs):
        if type(each) is Run:
            x = layer.forward(x) if each.layers[0] is layer else each(x, ())
            continue
        if index == 0 or type(runs[index - 1]) is Run:
            planar = _is_planar(x)
        planar = planar and _is_planar(getattr(each.layers[0], "weight", None))
        is_last = index + 1 == len(runs) or type(runs[index + 1]) is Run
        if planar and isinstance(layer, nn.BatchNorm2d):  # alone, it would not repay two transposes
            return layer.forward(x)
        x = each(x, (), planar and is_last) if isinstance(each, Convolution) else each(x, ())
        if planar and is_last:
            x = _planar(x)
    return x


def _is_planar(x: Any) -> bool:
    return not (isinstance(x, Tensor) and x.dim() == 4 and is_channels_last(x))


def _planar(result: Any) -> Any:
    if isinstance(result, Tensor):
        return channels_first(result)
    y, indices = result
    if isinstance(indices, Tensor):
        indices = note_switches(indices.contiguous(), switches_of(indices))
    return channels_first(y), indices
