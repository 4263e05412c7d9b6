"""Large transposed convolutions in tiles, against torch's."""

import pytest
import torch
import torch.nn.functional as F

from unpoolx import ops
from unpoolx.models.decoders.interpolation import DenseTranspose
from unpoolx.ops.fused import tiled_transpose, tiles
from unpoolx.ops.fused.setting import fusion


def with_gradients(y, *inputs):
    grad = torch.randn(y.shape, dtype=y.dtype, generator=torch.Generator().manual_seed(0))
    return y, *torch.autograd.grad(y, inputs, grad)


@pytest.mark.parametrize(("taps", "stride"), [(8, 2), (7, 2), (5, 2), (12, 3), (16, 4)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_it_is_torchs_transposed_convolution(taps, stride, layout):
    assert tiles.available()
    x = torch.randn(2, 3, 23, 6, dtype=torch.float64).to(memory_format=layout).requires_grad_()
    weight = torch.randn(3, 5, taps, taps, dtype=torch.float64, requires_grad=True)
    found = tiled_transpose.conv_transpose2d(x, weight, stride)
    expected = F.conv_transpose2d(x, weight, None, stride, (taps - stride) // 2)
    expected = expected[..., : 23 * stride, : 6 * stride]
    torch.testing.assert_close(
        with_gradients(found, x, weight), with_gradients(expected, x, weight)
    )


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("size", [(76, 76), (75, 77)])
def test_the_decoder_of_fcn_basic_takes_it_with_the_same_result(size, ceil_mode):
    x, switches = ops.max_pool2d(torch.randn(4, 16, *size).double(), 2, ceil_mode=ceil_mode)
    decoder = DenseTranspose(16, 2, kernel_size=8).double()
    torch.nn.init.normal_(decoder.weight)
    inputs = x.requires_grad_(), decoder.weight
    with torch.profiler.profile() as profile:
        found = with_gradients(decoder(x, switches), *inputs)
    assert "unpoolx_conv::forward" in {event.name for event in profile.events()}
    with fusion(False):
        expected = with_gradients(decoder(x, switches), *inputs)
    torch.testing.assert_close(found, expected)
