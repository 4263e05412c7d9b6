"""The three primitives that every op is made of, as torch ops with derivatives.

`spread` and `collect` are linear and each other's adjoint, and the derivative of `max_pool` is
`collect` at its switches. So derivatives of every order exist, and keep only the switches.

A call takes one of three routes, because no single one of torch's serves every use:

- Compilers, tracers and tensor subclasses see the registered op `torch.ops.unpoolx.*`. But off
  the CPU, `torch.compile` sees pointwise ops where the windows allow, so that it can fuse them.
- Eager autograd and `torch.func` get an `autograd.Function`. A registered op's gradient cannot
  be transformed, and it has no forward-mode derivative.
- A call that nothing watches goes straight to the backend, which is several times quicker.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import native, pointwise, reference, stock
from .build import forced_backend
from .geometry import Geometry
from .packing import packed_bytes
from .torch_internals import assume_constant_result, is_exporting, tangents_flow, transforms_active


def max_pool(x: Tensor, geometry: Geometry, channels_last: bool) -> tuple[Tensor, Tensor]:
    """See `reference.max_pool`."""
    return _route("max_pool", _MaxPool, (x,), geometry, channels_last)


def has_only_stock_kernels(x: Tensor, geometry: Geometry) -> bool:
    is_eager = not (torch.compiler.is_compiling() or torch.jit.is_tracing() or transforms_active())
    return is_eager and stock.suits(x, geometry) and native.kernels_for(x) is None


def stock_max_pool(x: Tensor, geometry: Geometry, channels_last: bool) -> tuple[Tensor, Tensor]:
    """The maxima and torch's indices, which `spread` and `collect` take as they do switches."""
    return _StockMaxPool.apply(x, geometry, channels_last)


def spread(x: Tensor, packed: Tensor | None, geometry: Geometry, channels_last: bool) -> Tensor:
    """See `reference.spread`."""
    return _route("spread", _Spread, (x, packed), geometry, channels_last)


def collect(x: Tensor, packed: Tensor | None, geometry: Geometry, channels_last: bool) -> Tensor:
    """See `reference.collect`."""
    return _route("collect", _Collect, (x, packed), geometry, channels_last)


def _route(
    name: str, function: Any, tensors: tuple[Any, ...], geometry: Geometry, channels_last: bool
) -> Any:
    transformed = transforms_active()
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        if transformed:  # the compiler cannot follow a Function that has a jvp
            return getattr(reference, name)(*tensors, geometry, channels_last)
        if _is_to_be_fused(tensors[0], geometry):
            if name == "max_pool":
                return pointwise.MaxPool.apply(*tensors, geometry, channels_last)
            return pointwise.Linear.apply(name == "spread", *tensors, geometry, channels_last)
        return getattr(torch.ops.unpoolx, name).default(*tensors, geometry.flat(), channels_last)
    if transformed or (tensors[0].requires_grad and torch.is_grad_enabled()):
        return function.apply(*tensors, geometry, channels_last)
    return _compute(name, *tensors, geometry, channels_last)


def _is_to_be_fused(x: Tensor, geometry: Geometry) -> bool:
    """On a CPU our kernels beat the compiler's, and an export holds for every device.

    Packing bits would tie a graph to some of its dynamic sizes, which the registered ops do not.
    """
    if not torch.compiler.is_dynamo_compiling() or is_exporting():
        return False
    from torch.fx.experimental.symbolic_shapes import has_static_value  # a slow import

    is_static = all(has_static_value(each) for each in (*x.shape[1:], *geometry.flat()))
    return (not x.is_cpu or _builds_nothing()) and is_static and pointwise.suits(geometry)


@assume_constant_result
def _builds_nothing() -> bool:
    return forced_backend() == "reference"


def _compute(name: str, *arguments: Any) -> Any:
    """The result alone, below autograd."""
    x = arguments[0]
    if type(x) is Tensor and not x.is_meta:
        return getattr(native, name)(*arguments)
    *tensors, geometry, channels_last = arguments
    return getattr(torch.ops.unpoolx, name).default(*tensors, geometry.flat(), channels_last)


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, Tensor]:
        return _compute("max_pool", *arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.mark_non_differentiable(output[1])
        ctx.set_materialize_grads(False)  # or backward is handed zeros for the switches
        _keep(ctx, output[1], *inputs[1:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, None, None]:
        return None if grad is None else spread(grad, *_kept(ctx)), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> tuple[Tensor, None]:
        return collect(tangent, *_kept(ctx)), None

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], x: Tensor, *settings: Any) -> Any:
        samples, batch = _into_batch(x, axes[0], info.batch_size)
        return tuple(result.unflatten(0, batch) for result in max_pool(samples, *settings)), (0, 0)


class _StockMaxPool(_MaxPool):
    forward = staticmethod(stock.max_pool)  # type: ignore[assignment]


def _linear(name: str, itself: Callable[..., Tensor], adjoint: Callable[..., Tensor]) -> Any:
    """The Function of a primitive that is linear in its first argument."""

    def forward(*arguments: Any) -> Tensor:
        return _compute(name, *arguments)

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _keep(ctx, *inputs[1:])

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return adjoint(grad, *_kept(ctx)), None, None, None

    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return itself(tangent, *_kept(ctx))

    def vmap(
        info: Any, axes: Sequence[int | None], x: Tensor, packed: Tensor | None, *settings: Any
    ) -> tuple[Tensor, int]:
        samples, batch = _into_batch(x, axes[0], info.batch_size)
        if packed is not None:
            packed, _ = _into_batch(packed, axes[1], info.batch_size)
        return itself(samples, packed, *settings).unflatten(0, batch), 0

    functions: list[Callable[..., Any]] = [forward, setup_context, backward, jvp, vmap]
    methods = {function.__name__: staticmethod(function) for function in functions}
    return type(name.capitalize(), (torch.autograd.Function,), methods)


def _keep(
    ctx: Any, packed: Tensor | None, geometry: Geometry | Sequence[int], channels_last: bool
) -> None:
    ctx.save_for_backward(packed)
    if isinstance(geometry, Geometry):
        ctx.save_for_forward(packed)
        ctx.settings = geometry, channels_last
    else:  # from a registered op
        ctx.settings = Geometry.from_flat(geometry), channels_last


def _kept(ctx: Any) -> tuple[Tensor | None, Geometry, bool]:
    return ctx.saved_tensors[0], *ctx.settings


def _into_batch(x: Tensor, axis: int | None, size: int) -> tuple[Tensor, tuple[int, int]]:
    """Merge vmap's axis into N. Also returns the sizes that part them again."""
    x = x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0)
    return x.flatten(0, 1), (size, x.shape[1])


def _empty(x: Tensor, size: Sequence[int], channels_last: bool) -> Tensor:
    shape = (*x.shape[:2], *size)
    order = (0, *range(2, len(shape)), 1) if channels_last else range(len(shape))
    return torch.empty_permuted(shape, tuple(order), dtype=x.dtype, device=x.device)


def _fake_max_pool(x: Tensor, geometry: Geometry, channels_last: bool) -> tuple[Tensor, Tensor]:
    packed = x.new_empty(x.shape[0], packed_bytes(x.shape[1], geometry), dtype=torch.uint8)
    return _empty(x, geometry.output_size, channels_last), packed


def _fake_spread(x: Tensor, _: Any, geometry: Geometry, channels_last: bool) -> Tensor:
    return _empty(x, geometry.input_size, channels_last)


def _fake_collect(x: Tensor, _: Any, geometry: Geometry, channels_last: bool) -> Tensor:
    return _empty(x, geometry.output_size, channels_last)


def _register(name: str, tensors: str, results: str, function: Any, fake: Any) -> None:
    def from_flat(f: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: f(*args[:-2], Geometry.from_flat(args[-2]), args[-1])

    def kernel(*arguments: Any) -> Any:
        if tangents_flow():  # torch would take the derivative to be zero
            raise NotImplementedError(
                f"an exported or traced program has no forward-mode derivative of {qualified}; "
                "differentiate the model that it was made from"
            )
        return getattr(native, name)(*arguments)

    qualified = f"unpoolx::{name}"
    schema = f"({tensors}, SymInt[] geometry, bool channels_last) -> {results}"
    torch.library.define(qualified, schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(qualified, "default", from_flat(kernel))
    torch.library.register_fake(qualified, from_flat(fake))
    torch.library.register_vmap(
        qualified, lambda info, axes, *args: from_flat(function.vmap)(info, axes, *args)
    )
    torch.library.register_autograd(
        qualified, function.backward, setup_context=function.setup_context
    )
    # Function.apply asks for this on every call, and working it out takes longer than a small op.
    function.forward.__signature__ = inspect.signature(function.forward)


_Spread = _linear("spread", spread, collect)
_Collect = _linear("collect", collect, spread)

_register("max_pool", "Tensor x", "(Tensor, Tensor)", _MaxPool, _fake_max_pool)
_register("spread", "Tensor x, Tensor? packed", "Tensor", _Spread, _fake_spread)
_register("collect", "Tensor x, Tensor? packed", "Tensor", _Collect, _fake_collect)
