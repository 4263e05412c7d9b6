"""Where the windows of a pooling lie."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import torch

from .arguments import Ints, per_axis

# Limits the cells in a window, and its span and stride along an axis.
MAX_WINDOW = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Geometry:
    """The windows of a pooling; each field has one entry for each spatial axis.

    Along an axis, tap `k` of window `w` is the cell `w * stride - padding + k * dilation`.
    `padding` is what lies before the first cell. What lies after the last follows from
    `output_size`, which covers ceil mode and TensorFlow's uneven "same" padding alike.
    """

    input_size: tuple[int, ...]
    output_size: tuple[int, ...]
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    @property
    def dims(self) -> int:
        return len(self.input_size)

    @property
    def taps(self) -> int:
        """The number of cells in a window, padding included."""
        return math.prod(self.kernel_size)

    @property
    def switch_bits(self) -> int:
        """The bits that one switch takes."""
        taps = self.taps
        for bits in (2, 4, 8, 16):
            if taps <= 2**bits:
                return bits
        return 32

    @property
    def overlaps(self) -> bool:
        """Whether two windows can share a cell."""
        for kernel, stride, dilation in zip(
            self.kernel_size, self.stride, self.dilation, strict=True
        ):
            if span(kernel, dilation) > stride:
                return True
        return False

    @property
    def is_blockwise(self) -> bool:
        """Whether each window is the first cells of a block of its own, as in a 2x2 pooling."""
        return not (self.overlaps or any(self.padding) or max(self.dilation) > 1)

    def fields(self) -> tuple[tuple[int, ...], ...]:
        return (
            self.input_size,
            self.output_size,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
        )

    def along(self, axis: int) -> list[int]:
        """Each field's entry for one axis."""
        return [field[axis] for field in self.fields()]

    def flat(self) -> tuple[int, ...]:
        """The fields end to end, as the registered ops take them."""
        return (
            self.input_size
            + self.output_size
            + self.kernel_size
            + self.stride
            + self.padding
            + self.dilation
        )

    @staticmethod
    def from_flat(numbers: Sequence[int]) -> "Geometry":
        dims = len(numbers) // 6
        return Geometry(*[tuple(numbers[i * dims : (i + 1) * dims]) for i in range(6)])


def span(kernel: int, dilation: int) -> int:
    """The cells from a window's first tap to its last."""
    return (kernel - 1) * dilation + 1


def pooling_geometry(
    input_size: tuple[int, ...],
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> Geometry:
    """The geometry of a pooling with PyTorch's arguments, in which every window holds a cell."""
    if not torch.compiler.is_compiling():
        try:
            return cached_geometry(input_size, kernel_size, stride, padding, dilation, ceil_mode)  # type: ignore[arg-type]
        except TypeError:  # lists and symbolic sizes have no hash; other mistakes recur below
            pass
    return _work_out(input_size, kernel_size, stride, padding, dilation, ceil_mode)


def _work_out(
    input_size: tuple[int, ...],
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints | str,
    dilation: Ints,
    ceil_mode: bool,
) -> Geometry:
    dims = len(input_size)
    kernels = per_axis(kernel_size, dims, "kernel_size")
    strides = kernels if stride is None else per_axis(stride, dims, "stride")
    dilations = per_axis(dilation, dims, "dilation")
    if isinstance(padding, str) and padding not in ("same", "valid"):
        raise ValueError(f'padding takes numbers, "same" or "valid", got {padding!r}')
    same = isinstance(padding, str) and padding == "same"
    pads = per_axis(0 if isinstance(padding, str) else padding, dims, "padding", minimum=0)

    counts, befores = [], []
    for axis in range(dims):
        size, step, pad = input_size[axis], strides[axis], pads[axis]
        reach = span(kernels[axis], dilations[axis])
        if size < 1:
            raise ValueError(f"cannot pool the size {input_size}: only N and C may be empty")
        if reach > MAX_WINDOW or step > MAX_WINDOW or math.prod(kernels) > MAX_WINDOW:
            raise ValueError(f"a window's cells, span and stride are limited to {MAX_WINDOW}")
        if 2 * pad > reach:
            raise ValueError(f"padding {pad} is more than half of a window that spans {reach}")
        if same:
            count = (size + step - 1) // step
            extra = (count - 1) * step + reach - size
            # `max` would fix a symbolic size, and torch 2.9 cannot compile `sym_max` of an int.
            pad = (torch.sym_max if isinstance(extra, torch.SymInt) else max)(extra, 0) // 2
        elif ceil_mode:
            # As in PyTorch, a last window that would start in the padding is left out.
            count = (size + min(2 * pad - reach + step - 1, pad - 1)) // step + 1
        else:
            count = (size + 2 * pad - reach) // step + 1
        if count < 1:
            raise ValueError(
                f"the size {input_size} is too small for kernel_size {kernels} with dilation "
                f'{dilations} and padding {pads}; use a larger input or padding="same"'
            )
        if dilations[axis] > 1 and _skips_the_input(size, count, step, pad, dilations[axis]):
            raise ValueError(
                f"with dilation {dilations}, a window on the size {input_size} holds only padding "
                "and so has no maximum; use less dilation or padding, or a larger input"
            )
        counts.append(count)
        befores.append(pad)
    return Geometry(input_size, tuple(counts), kernels, strides, tuple(befores), dilations)


cached_geometry = functools.lru_cache(maxsize=1024, typed=True)(_work_out)


def _skips_the_input(size: int, count: int, stride: int, padding: int, dilation: int) -> bool:
    """Whether some window's taps step from the padding before the input to that after it."""
    if size >= dilation:
        return False
    # The first tap past the padding is at `start % dilation`, and at most `size` such places are
    # inside the input, so the places of the first `size + 1` windows decide.
    for window in range(min(count, size + 1)):
        if (window * stride - padding) % dilation >= size:
            return True
    return False
