"""The byte format of switches, which `Switches` describes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .geometry import Geometry


def packed_bytes(channels: int, geometry: Geometry) -> int:
    """The bytes that the switches of one sample take."""
    return (channels * math.prod(geometry.output_size) * geometry.switch_bits + 7) // 8


def pack(offsets: Tensor, geometry: Geometry, channels_last: bool) -> Tensor:
    """Offsets of shape (N, C, *output_size) as bytes of shape (N, packed_bytes)."""
    bits = geometry.switch_bits
    flat = (offsets.movedim(1, -1) if channels_last else offsets).flatten(1)
    if bits >= 8:
        parts = [(flat.long() >> shift) & 255 for shift in range(0, bits, 8)]
        return torch.stack(parts, -1).flatten(1).to(torch.uint8)
    per_byte, size = 8 // bits, packed_bytes(offsets.shape[1], geometry)
    flat = F.pad(flat.to(torch.uint8), (0, size * per_byte - flat.shape[1]))
    packed = flat[:, ::per_byte]
    for place in range(1, per_byte):
        # Not a shift, which torch.onnx turns into int8.
        packed = packed | (flat[:, place::per_byte] * 2 ** (place * bits))
    return packed


def unpack(packed: Tensor, channels: int, geometry: Geometry, channels_last: bool) -> Tensor:
    """The inverse of `pack`. The offsets are uint8 where that holds them, otherwise int64."""
    bits, step = geometry.switch_bits, geometry.switch_bits // 8
    if bits > 8:
        flat = packed[:, ::step].long()
        for byte in range(1, step):
            flat = flat | (packed[:, byte::step].long() << (8 * byte))
    else:
        # Broadcast, not stacked, so that a compiler unpacks each switch where it is used.
        shifts = torch.arange(0, 8, bits, dtype=packed.dtype, device=packed.device)
        fields = packed[..., None].bitwise_right_shift(shifts) & (2**bits - 1)
        flat = fields.flatten(1)[:, : channels * math.prod(geometry.output_size)]
    if channels_last:
        return flat.reshape(packed.shape[0], *geometry.output_size, channels).movedim(-1, 1)
    return flat.reshape(packed.shape[0], channels, *geometry.output_size)
