"""The ops as layers. Each takes the arguments of the function of the same name."""

from typing import Any

from torch import Tensor, fx, nn

from .arguments import Ints
from .max_pool import max_pool1d, max_pool2d, max_pool3d, max_unpool, pool_at
from .soft import SoftSwitches, soft_pool2d, soft_unpool
from .switches import Switches
from .upsample import avg_unpool, nearest_unpool, zero_pool, zero_unpool

# torch.fx records a call of an op as one node, since the ops branch on shapes.
for _op in (
    *(max_pool1d, max_pool2d, max_pool3d, max_unpool, pool_at, soft_pool2d, soft_unpool),
    *(avg_unpool, nearest_unpool, zero_pool, zero_unpool),
):
    fx.wrap(_op)


class _Layer(nn.Module):
    """A layer without parameters, whose settings are attributes and show in its repr."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._setting_names = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._setting_names}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._settings().items())


class _Pool(_Layer):
    """Its `forward` unpacks the op's result, so that it returns a real tuple under torch.fx."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            ceil_mode=ceil_mode,
        )


class MaxPool1d(_Pool):
    def forward(self, x: Tensor) -> tuple[Tensor, Switches]:
        y, switches = max_pool1d(x, **self._settings())
        return y, switches


class MaxPool2d(_Pool):
    def forward(self, x: Tensor) -> tuple[Tensor, Switches]:
        y, switches = max_pool2d(x, **self._settings())
        return y, switches


class MaxPool3d(_Pool):
    def forward(self, x: Tensor) -> tuple[Tensor, Switches]:
        y, switches = max_pool3d(x, **self._settings())
        return y, switches


class MaxUnpool(_Layer):
    def __init__(self, reduce: str = "sum") -> None:
        super().__init__(reduce=reduce)

    def forward(self, y: Tensor, switches: Switches) -> Tensor:
        return max_unpool(y, switches, **self._settings())


class PoolAt(nn.Module):
    def forward(self, x: Tensor, switches: Switches) -> Tensor:
        return pool_at(x, switches)


class _Blocks(_Layer):
    def __init__(self, factor: Ints) -> None:
        super().__init__(factor=factor)


@fx.wrap
def size_from(output_size: Any) -> Any:
    """A pooling's switches may stand for the size to return to."""
    return getattr(output_size, "input_size", output_size)


class ZeroUnpool(_Blocks):
    def forward(self, x: Tensor, output_size: Ints | Switches | None = None) -> Tensor:
        return zero_unpool(x, output_size=size_from(output_size), **self._settings())


class ZeroPool(_Blocks):
    def forward(self, x: Tensor, output_size: Ints | None = None) -> Tensor:
        return zero_pool(x, output_size=output_size, **self._settings())


class NearestUnpool(_Blocks):
    def forward(self, x: Tensor, output_size: Ints | Switches | None = None) -> Tensor:
        return nearest_unpool(x, output_size=size_from(output_size), **self._settings())


class AvgUnpool(_Layer):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints | str = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
        )

    def forward(self, x: Tensor, output_size: Ints | None = None) -> Tensor:
        return avg_unpool(x, output_size=output_size, **self._settings())


class SoftPool2d(_Pool):
    """`beta` is learned if it is an `nn.Parameter`."""

    def __init__(self, *args: Any, beta: float | Tensor = 100.0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.beta = beta
        self._setting_names += ("beta",)

    def forward(self, x: Tensor) -> tuple[Tensor, SoftSwitches]:
        what, where = soft_pool2d(x, **self._settings())
        return what, where


class SoftUnpool(nn.Module):
    def forward(self, what: Tensor, where: SoftSwitches) -> Tensor:
        return soft_unpool(what, where)
