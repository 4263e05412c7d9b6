"""`unpool_conv2d` against torch's own unpooling and convolution, at the same switches."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode

from unpoolx import ops
from unpoolx.ops.fused import tiles
from unpoolx.ops.fused.setting import fusion

LAYOUTS = [torch.contiguous_format, torch.channels_last]


class Case:
    def __init__(
        self,
        shape=(2, 5, 11, 14),
        outputs=3,
        kernel=(3, 3),
        dtype=torch.float64,
        layout=torch.channels_last,
        pool=(2, 2, 0),
        ceil_mode=True,
    ):
        x = torch.randn(shape, dtype=dtype).contiguous(memory_format=layout)
        y, self.switches = ops.max_pool2d(x, *pool, ceil_mode=ceil_mode)
        _, self.indices = F.max_pool2d(x, *pool, ceil_mode=ceil_mode, return_indices=True)
        weight = torch.randn(outputs, shape[1], *kernel, dtype=dtype)
        bias = torch.randn(outputs, dtype=dtype)
        self.inputs = [tensor.requires_grad_() for tensor in (y, weight, bias)]

    def fused(self, y, weight, bias=None):
        return ops.unpool_conv2d(y, self.switches, weight, bias)

    def stock(self, y, weight, bias=None):
        # Unlike max_unpool2d, this adds the values of overlapping windows.
        size = self.switches.input_size
        cells = y.new_zeros(*y.shape[:2], size[0] * size[1], dtype=torch.float64)
        cells = cells.scatter_add(2, self.indices.flatten(2), y.flatten(2).double())
        bias = None if bias is None else bias.double()
        return F.conv2d(cells.unflatten(2, size), weight.double(), bias, padding="same")

    def check(self, tolerance=1e-13, function=None):
        """Compare the output and all gradients, as a fraction of each one's largest value."""
        found, expected = (function or self.fused)(*self.inputs), self.stock(*self.inputs)
        grad = torch.randn_like(found)
        wanted = [tensor for tensor in self.inputs if tensor.requires_grad]
        pairs = zip(
            (found, *torch.autograd.grad(found, wanted, grad)),
            (expected, *torch.autograd.grad(expected, wanted, grad.double())),
            strict=True,
        )
        for ours, theirs in pairs:
            limit = tolerance * theirs.abs().max().item()
            torch.testing.assert_close(ours.double(), theirs.double(), rtol=0, atol=limit)
        return found


@pytest.mark.parametrize("kernel", tiles.KERNEL_SIZES)
@pytest.mark.parametrize(
    ("shape", "outputs", "ceil_mode"),
    [
        ((2, 19, 21, 40), 5, True),  # channels that fill no whole vector or switch byte
        ((1, 3, 39, 7), 35, False),  # a last row and column that pooling dropped
        ((3, 1, 1, 2), 1, True),
    ],
)
def test_tiles_match_torch(always_tiles, kernel, shape, outputs, ceil_mode):
    Case(shape, outputs, (kernel, kernel), ceil_mode=ceil_mode).check()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kernel", [3, 7])
def test_float32_in_both_layouts(conv_route, layout, kernel):
    result = Case((2, 33, 23, 38), 70, (kernel, kernel), torch.float32, layout).check(1e-5)
    assert result.is_contiguous(memory_format=layout)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("kernel", "shape", "outputs"),
    [
        (3, (3, 18, 30, 41), 4),  # each thread has several groups of tiles to itself
        (7, (20, 3, 19, 19), 4),
        (3, (1, 260, 29, 34), 230),  # the filters are so large that threads share each group
        (7, (50, 66, 2, 3), 64),
        (3, (2, 205, 7, 9), 187),  # they outweigh the tiles, and go through in slices
        (7, (2, 70, 20, 9), 45),
    ],
)
def test_many_tiles_on_several_threads(always_tiles, set_threads, threads, kernel, shape, outputs):
    set_threads(threads)
    Case(shape, outputs, (kernel, kernel)).check()


@pytest.mark.parametrize("wanted", [0, 1, 2])
def test_one_gradient_alone(conv_route, wanted):
    case = Case(kernel=(5, 5))
    case.inputs = [t.detach().requires_grad_(i == wanted) for i, t in enumerate(case.inputs)]
    case.check()


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("kernel", [(1, 1), (2, 2), (3, 5), (4, 1), (15, 15)])
def test_kernels_that_tiles_do_not_take(always_tiles, kernel):
    Case(kernel=kernel).check()


@pytest.mark.parametrize("pool", [(3, 3, 0), (3, 2, 1), (2, 1, 0), (2, 2, 1)])
def test_other_poolings(always_tiles, pool):
    Case(pool=pool).check()


def test_strided_inputs_and_switches_in_the_other_layout(always_tiles):
    case = Case(layout=torch.contiguous_format)
    y, weight, bias = (tensor.detach() for tensor in case.inputs)
    y = torch.stack([y, y], -1)[..., 0]
    weight = weight.contiguous(memory_format=torch.channels_last)
    case.inputs = [t.requires_grad_() for t in (y, weight, bias.repeat_interleave(2)[::2])]
    case.check()
    (grad,) = torch.autograd.grad(case.fused(y, weight).sum(), y)  # an expanded gradient
    torch.testing.assert_close(grad, torch.autograd.grad(case.stock(y, weight).sum(), y)[0])


def test_unbatched_and_empty(conv_route):
    weight = torch.randn(4, 3, 3, 3)
    for shape in [(3, 7, 9), (0, 3, 7, 9)]:
        y, switches = ops.max_pool2d(torch.randn(shape), 2)
        expected = F.conv2d(ops.max_unpool(y, switches), weight, padding=1)
        found = ops.unpool_conv2d(y, switches, weight)
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)


def test_switches_that_point_outside_select_nothing(always_tiles):
    case = Case((1, 6, 5, 7))
    case.switches = dataclasses.replace(
        case.switches, packed=torch.full_like(case.switches.packed, 255)
    )
    y, weight, _ = case.inputs
    large = y.new_zeros(1, 6, 5, 7)
    large[..., 1::2, 1::2] = y[..., :2, :3]
    case.stock = lambda *_: F.conv2d(large, weight, case.inputs[2], padding=1)
    case.check()


@pytest.mark.parametrize("kernel", [3, 5])
def test_first_and_second_derivatives(conv_route, kernel):
    case = Case((1, 2, 5, 4), 2, (kernel, kernel))
    assert torch.autograd.gradcheck(
        case.fused, case.inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True
    )
    assert torch.autograd.gradgradcheck(case.fused, case.inputs, fast_mode=True)


def test_backward_keeps_no_unpooled_map(conv_route):
    case, kept = Case((2, 8, 32, 32)), []

    def note(tensor):
        kept.append(tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        case.fused(*case.inputs)
    y, weight, _ = case.inputs
    assert sum(kept) <= y.nbytes + weight.nbytes + case.switches.nbytes


@pytest.mark.parametrize("kernel", [3, 7])
def test_same_bits_every_time(always_tiles, set_threads, kernel):
    case = Case((4, 20, 40, 41), 18, (kernel, kernel), torch.float32)
    y, weight, _ = case.inputs
    grad, results = torch.randn(4, 18, 40, 41), []
    for threads in (3, 1, 3):
        set_threads(threads)
        output = case.fused(y, weight)
        results.append((output, *torch.autograd.grad(output, (y, weight), grad)))
    torch.testing.assert_close(results[0], results[2], rtol=0, atol=0)
    # Only the weight's gradient is summed in an order that depends on the number of threads.
    torch.testing.assert_close(results[0][:2], results[1][:2], rtol=0, atol=0)


def test_a_nan_stays_in_its_sample(always_tiles):
    case = Case((2, 3, 12, 12), 5, (7, 7))
    y, weight, _ = (tensor.detach() for tensor in case.inputs)
    y[1, :, 0, 0] = torch.nan  # next in memory after the first sample
    result = case.fused(y, weight)
    assert result[0].isfinite().all() and result[1, :, 0, 0].isnan().all()


def test_autocast(always_tiles):
    case = Case(dtype=torch.float32)

    def in_autocast(*inputs):
        with torch.autocast("cpu", torch.bfloat16):
            return case.fused(*inputs)

    assert case.check(3e-2, in_autocast).dtype == torch.bfloat16


def test_the_setting_turns_the_kernels_off(always_tiles):
    case = Case()
    assert "_Convolution" in case.fused(*case.inputs).grad_fn.name()
    with fusion(False):
        assert case.check().grad_fn.name() == "ConvolutionBackward0"


def test_compiles_whole(conv_route):
    case = Case(layout=torch.contiguous_format)
    torch.compiler.reset()
    case.check(function=torch.compile(case.fused, backend="aot_eager", fullgraph=True))


@pytest.mark.parametrize("channels_last", [False, True])
def test_registered_ops(always_tiles, channels_last):
    case = Case()
    y, weight, bias = (tensor.detach() for tensor in case.inputs)
    where, checks = (case.switches.packed, tiles.SWITCH), ("test_schema", "test_faketensor")
    forward = y, weight, bias, *where, 11, 14, channels_last, False
    backward = y.new_ones(2, 3, 11, 14), y, weight, *where, channels_last, True, channels_last
    torch.library.opcheck(torch.ops.unpoolx_conv.forward, forward, test_utils=checks)
    torch.library.opcheck(torch.ops.unpoolx_conv.backward, backward, test_utils=checks)
    with pytest.raises(RuntimeError, match="switches do not match"):
        torch.ops.unpoolx_conv.forward(y, weight, bias, where[0][:1], *forward[4:])


def test_fake_tensors(always_tiles):
    with FakeTensorMode():
        y, switches = ops.max_pool2d(torch.empty(2, 3, 9, 7), 2)
        assert ops.unpool_conv2d(y, switches, torch.empty(5, 3, 7, 7)).shape == (2, 5, 9, 7)


def test_torch_func(always_tiles):
    case = Case()
    y, weight, _ = case.inputs
    found = torch.func.grad(lambda w: case.fused(y, w).square().sum())(weight)
    (expected,) = torch.autograd.grad(case.stock(y, weight).square().sum(), weight)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"y": torch.zeros(1, 2, 3, 4)}, ValueError, "these switches are for"),
        ({"y": torch.zeros(1, 2, 3, 3, dtype=torch.uint8)}, TypeError, "floating-point"),
        ({"switches": torch.zeros(1, 2, 3, 3)}, TypeError, "expected the Switches"),
        ({"weight": torch.zeros(4, 3, 3, 3)}, ValueError, r"must be \(out_channels, 2,"),
        ({"weight": torch.zeros(4, 2, 3)}, ValueError, "weight must be"),
        ({"weight": torch.zeros(4, 2, 3, 3).double()}, TypeError, "weight is torch.float64"),
        ({"weight": torch.zeros(4, 2, 3, 3, device="meta")}, ValueError, "weight is on meta"),
        ({"bias": torch.zeros(3)}, ValueError, r"bias must have shape \(4,\)"),
    ],
)
def test_mistakes_are_named(change, error, message):
    y, switches = ops.max_pool2d(torch.randn(1, 2, 6, 6), 2)
    arguments = {"y": y, "switches": switches, "weight": torch.zeros(4, 2, 3, 3)}
    with pytest.raises(error, match=message):
        ops.unpool_conv2d(**arguments | change)


def test_switches_of_another_rank_are_refused():
    y, switches = ops.max_pool1d(torch.randn(2, 3, 8), 2)
    with pytest.raises(ValueError, match="switches of max_pool2d"):
        ops.unpool_conv2d(y, switches, torch.zeros(4, 3, 3, 3))
