import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.cases import (
    FLOATS,
    Pooling,
    assert_same,
    awkward,
    examples,
    laid_out,
    poolings,
)
from unpoolx import ops

pytestmark = pytest.mark.usefixtures("each_backend")


def test_the_worked_grid(device):
    x = torch.tensor([[[1.0, 5, 2, 0], [3, 4, 8, 6], [7, 0, 1, 1], [2, 6, 3, 9]]], device=device)
    y, switches = ops.max_pool2d(x, 2)
    assert y.tolist() == [[[5, 8], [7, 9]]]
    assert switches.offsets().tolist() == [[[1, 2], [0, 3]]]
    assert switches.packed.tolist() == [0b11_00_10_01]
    assert ops.max_unpool(y, switches).tolist() == [
        [[0, 5, 0, 0], [0, 0, 8, 0], [7, 0, 0, 0], [0, 0, 0, 9]]
    ]
    assert ops.pool_at(-x, switches).tolist() == [[[-5, -8], [-7, -9]]]


@examples(120)
@given(poolings(), st.sampled_from(FLOATS), st.booleans())
def test_maxima_and_indices_are_pytorchs_with_ties_nans_and_infinities(
    device, pooling, dtype, channels_last
):
    x = awkward(pooling.shape, dtype)
    y, switches = pooling.ours(laid_out(x, channels_last).to(device))
    want, indices = pooling.torchs(x.double())
    assert_same(y, want.to(dtype))
    assert_same(switches.to_indices("torch"), indices)


@examples(60)
@given(poolings(), st.booleans())
def test_unpooling_is_pytorchs_pooling_gradient_and_pool_at_its_gather(
    device, pooling, channels_last
):
    x = awkward(pooling.shape, torch.float32, special=False).requires_grad_()
    pooled, indices = pooling.torchs(x)
    grad = awkward(pooled.shape, torch.float32, special=False)
    (want,) = torch.autograd.grad(pooled, x, grad)

    ours = laid_out(x.detach(), channels_last).to(device).requires_grad_()
    y, switches = pooling.ours(ours)
    assert_same(ops.max_unpool(grad.to(device), switches), want)
    assert_same(torch.autograd.grad(y, ours, grad.to(device))[0], want)
    other = torch.randn(x.shape)
    picked = other.flatten(2).gather(2, indices.flatten(2)).reshape(pooled.shape)
    assert_same(ops.pool_at(other.to(device), switches), picked)


@pytest.mark.parametrize("size", [1, 4, 5, 6, 7])
@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (3, 2), (2, 1), (4, 3), (1, 3)])
def test_same_padding_follows_tensorflows_rule(device, size, kernel, stride):
    x = torch.randn(2, 3, size, size + 1) - 5
    pads = []
    for n in (size + 1, size):
        total = max((math.ceil(n / stride) - 1) * stride + kernel - n, 0)
        pads += [total // 2, total - total // 2]
    want = F.max_pool2d(F.pad(x, pads, value=-math.inf), kernel, stride)
    y, switches = ops.max_pool2d(x.to(device), kernel, stride, "same")
    assert_same(y, want)
    assert_same(ops.pool_at(x.to(device), switches), want)


@pytest.mark.parametrize(("kernel", "bits"), [(2, 2), (4, 4), (16, 8), (17, 16), (260, 32)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_windows_of_any_size(device, kernel, bits, channels_last):
    x = torch.randn(1, 2, kernel, 2 * kernel)
    x[0, 0, -1, -1] = 9  # the highest switch
    y, switches = ops.max_pool2d(laid_out(x, channels_last).to(device), kernel)
    want, indices = F.max_pool2d(x, kernel, return_indices=True)
    assert switches.nbytes == 4 * bits // 8
    assert_same(ops.max_unpool(y, switches), F.max_unpool2d(want, indices, kernel))
    assert_same(ops.pool_at(x.to(device), switches), want)


def test_a_peak_in_four_windows_has_the_gradient_of_finite_differences(device):
    x = torch.rand(1, 1, 5, 5, dtype=torch.float64, device=device)
    x[0, 0, 2, 2] = 9
    for reduce, peak in (("sum", 36), ("mean", 9)):

        def round_trip(x, reduce=reduce):
            return ops.max_unpool(*ops.max_pool2d(x, 3, 2), reduce=reduce)

        assert round_trip(x)[0, 0, 2, 2] == round_trip(x).sum() == peak
        assert torch.autograd.gradcheck(round_trip, x.clone().requires_grad_())


@pytest.mark.parametrize(
    "pooling",
    [
        Pooling((1, 2, 45, 45), 2),
        Pooling((1, 2, 5, 5), 2),
        Pooling((1, 2, 5, 5), 2, ceil_mode=True),
        Pooling((1, 2, 9, 9), 3, dilation=2),
        Pooling((1, 2, 9, 9), 3, 1, dilation=2),
    ],
)
def test_each_value_returns_to_its_place_without_being_told_the_size(device, pooling):
    x = (1.0 + torch.randperm(math.prod(pooling.shape))).reshape(pooling.shape)
    restored = ops.max_unpool(*pooling.ours(x.to(device)), reduce="mean")
    assert_same(restored, x * torch.isin(x, pooling.torchs(x)[0]))


def test_runs_under_deterministic_algorithms(device):
    x = torch.randn(2, 3, 9, 9, device=device, requires_grad=True)

    def gradient():
        return torch.autograd.grad(ops.max_unpool(*ops.max_pool2d(x, 3, 2)).sum(), x)[0]

    want = gradient()
    torch.use_deterministic_algorithms(True)
    try:
        assert_same(gradient(), want)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.transpose(2, 3),
        lambda x: x.transpose(0, 1),
        lambda x: x.permute(0, 3, 1, 2)[:, :, 1:, 1:],
        lambda x: x[:, ::2, :, 1::2],
        lambda x: x[:1, :, :1].expand(3, -1, 4, -1),
    ],
)
def test_any_strides_work_forward_and_backward(device, view):
    base = torch.randn(4, 4, 8, 8, device=device, requires_grad=True)
    y, switches = ops.max_pool2d(view(base), 2)
    strided = y.transpose(2, 3).contiguous().transpose(2, 3)
    got = ops.max_unpool(strided, switches)
    want = F.max_unpool2d(
        *F.max_pool2d(view(base).contiguous(), 2, return_indices=True), 2, output_size=got.shape
    )
    assert_same(got, want)
    grad = torch.randn_like(want).transpose(2, 3).contiguous().transpose(2, 3)
    torch.testing.assert_close(*(torch.autograd.grad(z, base, grad)[0] for z in (got, want)))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64])
def test_integers_keep_their_extremes(device, dtype):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    x = torch.tensor([[low, low, low, high, 3]], dtype=dtype, device=device)
    y, switches = ops.max_pool1d(x, 2, padding=1)
    assert ops.max_unpool(y, switches).tolist() == [[low, low, 0, high, 0]]

    x = torch.tensor([[0, 100, 0]], dtype=dtype, device=device)
    assert_same(ops.max_unpool(*ops.max_pool1d(x, 3, 1, 1), reduce="mean"), x)


def test_complex_values_keep_their_phase(device):
    _, switches = ops.max_pool1d(torch.tensor([[0.0, 1, 0]], device=device), 2, 1)
    values = torch.tensor([[1j, 0.5 + 2j]], device=device)
    assert ops.max_unpool(values, switches).tolist() == [[0, 0.5 + 3j, 0]]
    assert ops.max_unpool(values, switches, "mean").tolist() == [[0, 0.25 + 1.5j, 0]]


def test_mean_of_halves_does_not_overflow(device):
    x = torch.tensor([[0, 60000, 0]], dtype=torch.float16, device=device)
    assert_same(ops.max_unpool(*ops.max_pool1d(x, 3, 1, 1), reduce="mean"), x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_autocast_keeps_the_type(device, dtype):
    x = torch.randn(1, 2, 5, 5, device=device, dtype=dtype)
    with torch.autocast(device.type, torch.bfloat16):
        y, switches = ops.max_pool2d(x, 3, 2)
        results = (
            y,
            ops.max_unpool(y, switches),
            ops.max_unpool(y, switches, "mean"),
            ops.pool_at(x, switches),
            ops.zero_unpool(y, 2),
            ops.nearest_unpool(y, 2),
            ops.avg_unpool(y, 2),
            ops.soft_unpool(*ops.soft_pool2d(x, 2)),
        )
    assert {result.dtype for result in results} == {dtype}


@pytest.mark.parametrize("shape", [(2, 3, 6, 7), (2, 3, 2, 2), (2, 3, 4, 5, 6)])
@pytest.mark.parametrize("pooled_last", [False, True])
@pytest.mark.parametrize("values_last", [False, True])
def test_results_have_the_layout_of_their_input(device, shape, pooled_last, values_last):
    x = laid_out(torch.randn(shape, device=device), pooled_last).requires_grad_()
    y, switches = Pooling(shape, 2).ours(x)
    assert y.stride() == laid_out(y, pooled_last).stride()
    assert torch.autograd.grad(y.sum(), x)[0].stride() == x.stride()

    unpooled = ops.max_unpool(laid_out(y, values_last), switches)
    assert_same(unpooled, ops.max_unpool(y, switches))
    one_window = math.prod(y.shape[2:]) == 1  # in both layouts at once
    assert unpooled.stride() == laid_out(x, pooled_last if one_window else values_last).stride()


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_unbatched_is_a_batch_of_one(device, dims):
    pooling = Pooling((1, 3, *[5] * dims), 3, 2, 1)
    x = torch.randn(pooling.shape, device=device)
    y, switches = pooling.ours(x[0])
    assert_same(ops.max_unpool(y, switches), ops.max_unpool(*pooling.ours(x))[0])
    assert_same(ops.pool_at(x[0], switches), y)


@pytest.mark.parametrize("leading", [(0, 3), (2, 0)])
def test_empty_batches(device, leading):
    x = torch.empty(*leading, 5, 6, device=device, requires_grad=True)
    y, switches = ops.max_pool2d(x, 2)
    assert y.shape == switches.to_indices().shape == (*leading, 2, 3)
    ops.max_unpool(y, switches).sum().backward()
    assert x.grad.shape == x.shape
    assert ops.nearest_unpool(y, 2).shape == ops.avg_unpool(y, 2).shape == (*leading, 4, 6)
    assert ops.soft_unpool(*ops.soft_pool2d(x, 2)).shape == x.shape


def test_nans_and_infinities_stay_in_their_cells(device):
    _, switches = ops.max_pool1d(torch.tensor([[0.0, 1, 1, 0]], device=device), 2)
    y = torch.tensor([[math.nan, math.inf]], device=device)
    assert_same(ops.max_unpool(y, switches), torch.tensor([[0, math.nan, math.inf, 0]]))


def test_backward_keeps_only_the_switches(device):
    x = torch.randn(1, 8, 32, 32, device=device, requires_grad=True)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        y, switches = ops.max_pool2d(x, 2)
        ops.max_unpool(y, switches)
    held = switches.packed if ops.backend(device) == "native" else switches.held_indices
    assert {tensor.data_ptr() for tensor in kept} == {held.data_ptr()}
    assert switches.nbytes == 512


def test_results_can_be_changed_in_place(device):
    x = torch.randn(2, 3, 4, 4, device=device, requires_grad=True)
    y, switches = ops.max_pool2d(x, 2)
    (got,) = torch.autograd.grad(ops.max_unpool(y.relu_(), switches).mul_(2).sum(), x)
    assert_same(got, torch.autograd.grad(2 * F.max_pool2d(x, 2).relu().sum(), x)[0])


@pytest.mark.parametrize(
    ("shape", "arguments", "error", "message"),
    [
        ((1, 1, 1, 1), (2, 1, 1, 2), ValueError, "holds only padding"),
        ((1, 1, 1, 9), (2,), ValueError, "too small"),
        ((1, 1, 0, 9), (2,), ValueError, "only N and C may be empty"),
        ((1, 1, 9, 9), (2, 2, 2), ValueError, "more than half"),
        ((1, 1, 9, 9), (0,), ValueError, "kernel_size must be at least 1"),
        ((1, 1, 9, 9), (2, -1), ValueError, "stride must be at least 1"),
        ((1, 1, 9, 9), ((2, 2, 2),), ValueError, "one number or 2"),
        ((1, 1, 9, 9), (2, 2, "full"), ValueError, '"same" or "valid"'),
        ((1, 1, 9, 9), (2**16, 1, "same"), ValueError, "limited to"),
        ((1, 1, 9, 9), (2.0,), TypeError, "whole numbers"),
        ((9, 9), (2,), ValueError, "2 spatial axes"),
    ],
)
def test_impossible_poolings_are_refused(shape, arguments, error, message):
    with pytest.raises(error, match=message):
        ops.max_pool2d(torch.zeros(shape), *arguments)


def test_values_that_do_not_fit_their_switches_are_refused():
    y, switches = ops.max_pool2d(torch.zeros(2, 3, 8, 8), 2)
    with pytest.raises(ValueError, match=r"\(2, 3, 4, 4\).*\(2, 2, 4, 4\)"):
        ops.max_unpool(y[:, :2], switches)
    with pytest.raises(ValueError, match=r"\(2, 3, 8, 8\).*\(2, 3, 4, 4\)"):
        ops.pool_at(y, switches)
    with pytest.raises(ValueError, match=r"switches\.to"):
        ops.max_unpool(y, switches.to("meta"))
    with pytest.raises(TypeError, match="from_indices"):
        ops.max_unpool(y, switches.to_indices())
    with pytest.raises(ValueError, match='"sum" or "mean"'):
        ops.max_unpool(y, switches, reduce="max")
