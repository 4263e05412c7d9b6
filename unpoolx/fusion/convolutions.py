"""Groups around one convolution: the unpooling before it, and the ReLU or fixed layers after it."""

from typing import Any

import torch
from torch import Tensor, nn

from unpoolx import ops
from unpoolx.fusion.groups import Extras, FusedGroup, Group, at
from unpoolx.fusion.recognise import is_stock, keeps_size, runs_as_any
from unpoolx.ops.fused import tiles
from unpoolx.ops.fused.conv import block_conv2d, conv2d, upsampled_conv2d
from unpoolx.ops.fused.recompute import recomputing_input
from unpoolx.ops.fused.setting import applies, autocasts
from unpoolx.ops.torch_internals import has_hooks


class Convolution(FusedGroup):
    """A convolution, with the decoder before it or the ReLU after it if there is one."""

    convolves = True

    def __init__(self, decoder: Any, conv: nn.Conv2d, relu: nn.Module | None) -> None:
        super().__init__([each for each in (decoder, conv, relu) if each is not None])
        self.decoder, self.conv, self.relu = decoder, conv, relu is not None

    def __call__(self, x: Any, extras: Extras, **options: bool) -> Any:
        """`options` are those of `conv2d`."""
        conv = self.conv
        if not applies(x, conv.weight, conv.bias):
            return super().__call__(x, extras)
        if not keeps_size(conv):
            y = recomputing_input(conv.forward, x)
            return y.relu() if self.relu else y
        return recomputing_input(
            lambda x: self.by(conv.weight, conv.bias, x, extras, self.relu, **options), x
        )

    def as_stock(self, x: Any, nchw: bool) -> Any:
        return self(x, (), nchw=nchw, exact=True)

    def by(
        self, weight: Tensor, bias: Any, x: Tensor, extras: Extras, relu: bool, **options: bool
    ) -> Tensor:
        """The group's result, were these the convolution's weight and bias."""
        if self.decoder is None:
            return conv2d(x, weight, bias, relu, **options)
        if len(extras) != 1 or not hasattr(extras[0], "input_size") or x.dim() != 4:
            return conv2d(Group([self.decoder])(x, extras), weight, bias, relu, **options)
        y = _decode_and_convolve(self.decoder, x, extras[0], weight, bias)
        return y.relu_() if relu else y


def _decode_and_convolve(layer: Any, x: Tensor, where: Any, weight: Tensor, bias: Any) -> Tensor:
    size = where.input_size
    if _is_recomputable(layer):
        # Backward may upsample again, after `functional_call` has put other parameters back.
        own = dict(layer.named_parameters())
        return upsampled_conv2d(
            lambda x: torch.func.functional_call(layer, own, (x, where)), x, size, weight, bias
        )
    if isinstance(layer, ops.MaxUnpool):
        if isinstance(where, ops.Switches) and not where.geometry.overlaps:
            return ops.unpool_conv2d(x, where, weight, bias)
    elif isinstance(layer.factor, int):
        nearest = isinstance(layer, ops.NearestUnpool)
        return block_conv2d(x, layer.factor, size, weight, bias, nearest)
    return conv2d(layer(x, where), weight, bias)


def _is_recomputable(layer: nn.Module) -> bool:
    """A subclass may do anything in its `forward`, so it does not inherit this promise."""
    return type(layer).__dict__.get("recomputable", False) and not has_hooks(layer)


class Folded(FusedGroup):
    """In inference, a convolution takes in the BatchNorm after it, and then a ReLU or a 1x1 head.

    The folded weights are worked out in every call. That costs little beside the convolution, and
    they cannot go stale.
    """

    convolves = True

    def __init__(self, first: Convolution, fixed: list[Any], unfolded: list[Group]) -> None:
        super().__init__([*first.layers, *fixed])
        self.first, self.norm, self.last, self.unfolded = first, fixed[0], at(fixed, 1), unfolded

    def as_stock(self, x: Any, nchw: bool) -> Any:
        return self(x, (), exact=True)

    def __call__(self, x: Any, extras: Extras, **options: bool) -> Any:
        conv, norm, last = self.first.conv, self.norm, self.last
        weights = conv.weight, conv.bias, norm.weight, getattr(last, "weight", None)
        if (
            torch.is_grad_enabled()
            or not applies(x, *weights)
            or not keeps_size(conv)
            # Half precision has too little range for a scale of 1 / sqrt(eps).
            or conv.weight.dtype not in (torch.float32, torch.float64)
            or (autocasts(x) and not tiles.takes(x, *weights))
            # On a small map it is cheaper to scale the output than the weights.
            or conv.weight[0].numel() * conv.in_channels >= x.numel()
        ):
            x = self.first(x, extras, **options)
            for each in self.unfolded:
                x = each(x, extras)
            return x
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        offset = -norm.running_mean if conv.bias is None else conv.bias - norm.running_mean
        weight, bias = conv.weight * scale[:, None, None, None], norm.bias + offset * scale
        if isinstance(last, nn.Conv2d):
            mixing = last.weight.flatten(1)
            with torch.autocast("cpu", enabled=False):  # the kernels take float32 weights
                bias = mixing @ bias if last.bias is None else mixing @ bias + last.bias
                weight = torch.einsum("ko,oihw->kihw", mixing, weight)
        return self.first.by(weight, bias, x, extras, isinstance(last, nn.ReLU), **options)


def match_convolution(layers: list[nn.Module]) -> Convolution | None:
    first, second = layers[0], at(layers, 1)
    if is_stock(first, nn.Conv2d):
        return Convolution(None, first, second if is_stock(second, nn.ReLU) else None)
    kinds = (ops.MaxUnpool, ops.ZeroUnpool, ops.NearestUnpool)
    is_decoder = runs_as_any(first, kinds) or _is_recomputable(first)
    if is_decoder and is_stock(second, nn.Conv2d) and keeps_size(second):
        return Convolution(first, second, None)
    return None


def foldable_after(first: Convolution, rest: list[nn.Module]) -> list[nn.Module]:
    """The layers at the start of `rest` that `Folded` can take into `first`."""
    norm, last = at(rest, 0), at(rest, 1)
    if not (
        (is_stock(norm, nn.BatchNorm2d) or is_stock(norm, nn.SyncBatchNorm))
        and not (norm.training or first.relu)
        and keeps_size(first.conv)
        and all(each is not None for each in (norm.weight, norm.bias, norm.running_var))
    ):
        return []
    is_head = is_stock(last, nn.Conv2d) and keeps_size(last) and last.weight.shape[-1] == 1
    if is_stock(last, nn.ReLU) or (is_head and last.out_channels <= last.in_channels):
        return [norm, last]
    return [norm]
