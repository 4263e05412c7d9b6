"""Where each maximum was."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from .arguments import Ints, is_batched, per_axis, shape_of
from .geometry import Geometry, pooling_geometry
from .indices import check_format, offsets_at, to_indices, to_offsets
from .packing import pack, packed_bytes, unpack
from .torch_internals import register_pytree, transforms_active


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Switches:
    """The place of each maximum inside its window, and the geometry of the pooling.

    A switch is the row-major number of a tap in its window: for 2x2, 0 is top left, 1 top right,
    2 bottom left and 3 bottom right. It takes `geometry.switch_bits` bits, the least of 2, 4, 8,
    16 and 32 that holds it.

    `packed` is uint8, of shape (N, bytes), or (bytes,) for an unbatched input. A sample's switches
    follow each other without gaps in the memory order of its pooled values: (C, *output_size), or
    (*output_size, C) if `channels_last`. Switch `i` starts at bit `i * switch_bits`, counted from
    the lowest bit of the first byte. Spare bits in a sample's last byte are zero.

    Any bytes are safe: a switch that points to padding, or past its window, selects nothing.
    """

    packed: Tensor
    geometry: Geometry
    channels: int
    channels_last: bool = False
    held_indices: ClassVar[Tensor | None] = None

    @staticmethod
    def holding(indices: Tensor, geometry: Geometry, channels_last: bool) -> "Switches":
        """Switches that stay as torch's pooling gave them until their bytes are asked for."""
        switches = object.__new__(Switches)
        about = {"geometry": geometry, "channels": indices.shape[1], "channels_last": channels_last}
        vars(switches).update(about, held_indices=indices)
        return switches

    def __getattr__(self, name: str) -> Any:
        if name != "packed" or self.held_indices is None:
            raise AttributeError(f"Switches have no attribute {name!r}")
        offsets = offsets_at(self.held_indices, self.geometry)
        packed = pack(offsets, self.geometry, self.channels_last)
        if not (torch.compiler.is_compiling() or transforms_active()):
            vars(self).update(packed=packed, held_indices=None)
        return packed

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def input_size(self) -> tuple[int, ...]:
        """The spatial size before pooling, which unpooling returns to."""
        return self.geometry.input_size

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the pooled values."""
        if self.held_indices is not None:
            return shape_of(self.held_indices)
        return (*shape_of(self.packed)[:-1], self.channels, *self.geometry.output_size)

    def size(self) -> torch.Size:
        """`shape`, for tools that take every output of a layer for a tensor."""
        return torch.Size(self.shape)

    @property
    def device(self) -> torch.device:
        return (self.packed if self.held_indices is None else self.held_indices).device

    @property
    def nbytes(self) -> int:
        return self.packed.numel()

    def to(self, device: str | torch.device | int, non_blocking: bool = False) -> "Switches":
        """These switches on another device."""
        packed = self.packed.to(device=device, non_blocking=non_blocking)
        return Switches(packed, self.geometry, self.channels, self.channels_last)

    def offsets(self) -> Tensor:
        """The switches unpacked, shaped like the values: uint8, or int64 past 256 taps."""
        offsets = unpack(self._samples(), self.channels, self.geometry, self.channels_last)
        return offsets if self.packed.dim() == 2 else offsets[0]

    def in_layout(self, channels_last: bool) -> "Switches":
        """The same switches, packed in the order of channels-last or of contiguous values."""
        if channels_last == self.channels_last:
            return self
        offsets = unpack(self._samples(), self.channels, self.geometry, self.channels_last)
        packed = pack(offsets, self.geometry, channels_last).reshape(self.packed.shape)
        return Switches(packed, self.geometry, self.channels, channels_last)

    def to_indices(self, format: str = "torch", *, include_batch_in_index: bool = False) -> Tensor:
        """The int64 indices that another framework's pooling returns, in its own axis order.

        - "torch": (N, C, *output_size), counting the cells of one plane.
        - "onnx": the same shape, counting over the whole (N, C, *input_size) tensor.
        - "tensorflow": (N, *output_size, C), counting over (*input_size, C) or, with
          `include_batch_in_index`, over (N, *input_size, C).
        """
        check_format(format, include_batch_in_index)
        offsets = unpack(self._samples(), self.channels, self.geometry, self.channels_last)
        indices = to_indices(offsets, self.geometry, format, include_batch_in_index)
        if format == "tensorflow":
            indices = indices.movedim(1, -1)
        return (indices if self.packed.dim() == 2 else indices[0]).contiguous()

    @staticmethod
    def from_indices(
        indices: Tensor,
        input_size: Sequence[int],
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        *,
        format: str = "torch",
        include_batch_in_index: bool = False,
    ) -> "Switches":
        """The inverse of `to_indices`, given the spatial size and the arguments of the pooling.

        An index outside its window is refused.
        """
        check_format(format, include_batch_in_index)
        shape = shape_of(indices)
        if indices.is_floating_point() or indices.is_complex() or indices.dtype == torch.bool:
            raise TypeError(f"indices must be integers, got {indices.dtype}")
        if not isinstance(input_size, (tuple, list)) or not 0 < len(input_size) < len(shape):
            raise ValueError(
                f"input_size takes the spatial sizes before pooling, without N and C; got "
                f"{input_size} for indices of shape {shape}"
            )
        size = per_axis(input_size, len(input_size), "input_size")
        geometry = pooling_geometry(size, kernel_size, stride, padding, dilation, ceil_mode)
        batched = is_batched(shape, geometry.dims)
        batch = indices.long() if batched else indices.long().unsqueeze(0)
        channels_last = format == "tensorflow"
        if channels_last:
            batch = batch.movedim(-1, 1)
        if batch.shape[2:] != geometry.output_size:
            raise ValueError(
                f"this pooling turns the size {size} into {geometry.output_size}, "
                f"but the {format} indices have shape {shape}"
            )
        offsets = to_offsets(batch, geometry, format, include_batch_in_index)
        packed = pack(offsets, geometry, channels_last)
        return Switches(packed if batched else packed[0], geometry, batch.shape[1], channels_last)

    def _samples(self) -> Tensor:
        """`packed` with a batch axis, checked against the geometry."""
        shape, size = shape_of(self.packed), packed_bytes(self.channels, self.geometry)
        if self.packed.dtype != torch.uint8 or len(shape) not in (1, 2) or shape[-1] != size:
            raise ValueError(
                f"switches for {self.channels} channels of size {self.geometry.output_size} take "
                f"{size} uint8 bytes a sample, got {self.packed.dtype} of shape {shape}"
            )
        return self.packed if len(shape) == 2 else self.packed.unsqueeze(0)

    def __repr__(self) -> str:
        return f"Switches(shape={self.shape}, device={self.device}, {self.geometry})"


def register_container(container: type) -> None:
    """Let torch.func, torch.export and `torch.load(weights_only=True)` take a dataclass whose
    fields are a tensor, a Geometry and any plain values."""
    tensor, _, *others = [field.name for field in dataclasses.fields(container)]

    def context(value: Any) -> list[Any]:  # of lists, to come back from JSON unchanged
        return [list(value.geometry.flat()), *[getattr(value, name) for name in others]]

    def rebuild(tensors: Any, context: list[Any]) -> Any:
        return container(*tensors, Geometry.from_flat(context[0]), *context[1:])

    register_pytree(container, tensor, context, rebuild, f"unpoolx.ops.{container.__name__}")
    torch.serialization.add_safe_globals([container, Geometry])


register_container(Switches)
