"""Derivatives, transforms, compilers and tracers."""

import io
import warnings

import pytest
import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from torch import func, nn
from torch.autograd import forward_ad
from torch.testing import assert_close

from tests.ops.cases import Pooling, laid_out
from unpoolx import ops


def unpool_squares(x, *window, reduce="sum"):
    y, switches = ops.max_pool2d(x, *window)
    return ops.max_unpool(y * y, switches, reduce)


FUNCTIONS = {
    "2x2": lambda x: unpool_squares(x, 2),
    "overlapping": lambda x: unpool_squares(x, 3, 2, 1),
    "mean": lambda x: unpool_squares(x, 3, 1, "same", reduce="mean"),
    "pool_at": lambda x: ops.pool_at(x.sin(), ops.max_pool2d(x, 2, ceil_mode=True)[1]),
    "1d": lambda x: ops.max_unpool(*ops.max_pool1d(x[0], 2, 1, dilation=2)) ** 2,
    "3d": lambda x: ops.max_unpool(*ops.max_pool3d(x, 2, 1)) ** 2,
    "zero_unpool": lambda x: ops.zero_unpool(x * x, 2, (9, 9)),
    "zero_pool": lambda x: ops.zero_pool(x * x, (2, 3)),
    "nearest_unpool": lambda x: ops.nearest_unpool(x * x, (2, 3), (7, 16)),
    "avg_unpool": lambda x: ops.avg_unpool(x * x, 3, 2, 1, count_include_pad=False),
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


@pytest.fixture
def x(device):
    return torch.randn(2, 3, 4, 5, dtype=torch.float64, device=device)


@each_function
@pytest.mark.usefixtures("each_backend")
def test_first_and_second_derivatives_match_finite_differences(function, x):
    x.requires_grad_()
    # On a GPU the reference sums by torch's scatter_add, whose order changes from call to call.
    unordered = x.is_cuda and ops.backend(x.device) == "reference"
    options = {"fast_mode": True, "nondet_tol": 1e-12 if unordered else 0.0}
    assert torch.autograd.gradcheck(function, x, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(function, x, check_fwd_over_rev=True, **options)


def test_the_third_derivative(x):
    derivative = ops.max_unpool(*ops.max_pool2d(x.requires_grad_(), 2)) ** 3
    is_max = derivative.detach() != 0
    for _ in range(3):
        (derivative,) = torch.autograd.grad(derivative.sum(), x, create_graph=True)
    assert_close(derivative, 6 * is_max.double())


@each_function
def test_torch_func_grad_jvp_and_vmap(function, x):
    leaf = x.clone().requires_grad_()
    gradient = func.grad(lambda x: function(x).sum())
    assert_close(gradient(x), torch.autograd.grad(function(leaf).sum(), leaf)[0])

    tangent = torch.randn_like(x)
    differences = (function(x + 1e-7 * tangent) - function(x - 1e-7 * tangent)) / 2e-7
    assert_close(func.jvp(function, (x,), (tangent,))[1], differences, atol=1e-6, rtol=1e-6)

    many = torch.stack([x, tangent, -x], 2)
    for f in (function, gradient):
        assert_close(func.vmap(f, 2)(many), torch.stack([f(one) for one in many.unbind(2)]))


def test_hessians_agree_between_torch_func_and_autograd(x):
    def energy(x):
        return FUNCTIONS["overlapping"](x).sin().sum()

    want = torch.autograd.functional.hessian(energy, x[:1, :1])
    assert_close(func.hessian(energy)(x[:1, :1]), want)
    assert_close(torch.autograd.functional.hessian(energy, x[:1, :1], vectorize=True), want)


def test_vmap_carries_switches_in_and_out(x):
    y, switches = func.vmap(lambda one: ops.max_pool2d(one, 2))(x)
    want = ops.max_unpool(*ops.max_pool2d(x, 2))
    assert_close(ops.max_unpool(y, switches), want)
    assert_close(func.vmap(ops.max_unpool)(y, switches), want)
    assert_close(func.vmap(ops.max_unpool, (None, 0))(y[1], switches)[1], want[1])
    shared = func.vmap(ops.max_unpool, (0, None))(torch.stack([y, -y]), switches)
    assert_close(shared, torch.stack([want, -want]))


@pytest.mark.parametrize("channels_last", [False, True])
def test_opcheck(x, channels_last):
    x = laid_out(x, channels_last)
    y, switches = ops.max_pool2d(x, 3, 2, 1)
    settings = switches.geometry.flat(), channels_last
    torch.library.opcheck(torch.ops.unpoolx.max_pool, (x.requires_grad_(), *settings))
    packed = None if channels_last else switches.packed
    torch.library.opcheck(torch.ops.unpoolx.spread, (y.requires_grad_(), packed, *settings))
    packed = switches.packed if channels_last else None
    torch.library.opcheck(torch.ops.unpoolx.collect, (x, packed, *settings))


class Hourglass(nn.Module):
    """Every op, as a layer, on its way down and back to the input's size."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 1)
        self.pool, self.same_pool = ops.MaxPool2d(2), ops.MaxPool2d(3, 2, "same")
        self.unpool, self.mean_unpool, self.at = (
            ops.MaxUnpool(),
            ops.MaxUnpool("mean"),
            ops.PoolAt(),
        )
        self.firsts, self.soft_pool, self.soft_unpool = (
            ops.ZeroPool(2),
            ops.SoftPool2d(2, beta=2),
            ops.SoftUnpool(),
        )
        self.ups = nn.ModuleList(
            [
                ops.ZeroUnpool(2),
                ops.NearestUnpool(2),
                ops.AvgUnpool(2),
                ops.SizedConvTranspose2d(3, 3, 4),
            ]
        )

    def forward(self, x):
        size = x.shape[2:]
        y, switches = self.pool(x)
        y = self.conv(y) + self.at(x * x, switches) + self.firsts(x, y.shape[2:])
        total = self.unpool(y, switches) + self.mean_unpool(*self.same_pool(x))
        total = total + self.soft_unpool(*self.soft_pool(x))
        for up in self.ups:
            total = total + up(y, size)
        return total


def test_layers_are_their_functions(x):
    model = Hourglass().to(x)
    y, switches = ops.max_pool2d(x, 2)
    y = model.conv(y) + ops.pool_at(x * x, switches) + x[..., :4:2, :4:2]
    want = ops.max_unpool(y, switches) + ops.max_unpool(*ops.max_pool2d(x, 3, 2, "same"), "mean")
    want += ops.soft_unpool(*ops.soft_pool2d(x, 2, beta=2)) + model.ups[-1](y, (4, 5))
    want += ops.zero_unpool(y, 2, (4, 5)) + 1.25 * ops.nearest_unpool(y, 2, (4, 5))
    assert_close(model(x), want)
    assert_close(ops.MaxPool1d(2)(x[0])[0], F.max_pool1d(x[0], 2))
    assert_close(ops.MaxPool3d(2, ceil_mode=True)(x)[0], F.max_pool3d(x, 2, ceil_mode=True))
    assert repr(ops.NearestUnpool((2, 3))) == "NearestUnpool(factor=(2, 3))"
    assert len(list(ops.SoftPool2d(2, beta=nn.Parameter(torch.ones(()))).parameters())) == 1


def test_one_compiled_graph_serves_all_sizes_odd_and_even(device):
    model = Hourglass().to(device).double()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for call, shape in enumerate([(2, 3, 10, 14), (4, 3, 11, 9), (5, 3, 16, 21)]):
        x = torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
        with torch.compiler.set_stance("fail_on_recompile" if call else "default"):
            got = compiled(x)
        assert_close(got, model(x))
        assert_close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (got, model(x))))


@pytest.mark.usefixtures("compiler")
def test_inductor(device):
    def round_trip(x):
        return ops.max_unpool(*ops.max_pool2d(x, 3, 2, ceil_mode=True))

    compiled = torch.compile(round_trip, fullgraph=True, dynamic=True)
    for shape in [(2, 3, 10, 14), (4, 5, 11, 9)]:
        x = laid_out(torch.randn(shape, device=device), True).requires_grad_()
        assert_close(compiled(x), round_trip(x))
        assert_close(*(torch.autograd.grad(f(x), x, x)[0] for f in (compiled, round_trip)))


def test_transforms_inside_a_compiled_function(x):
    function = FUNCTIONS["overlapping"]

    def transformed(x):
        with forward_ad.dual_level():
            dual = forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent
        gradient = func.grad(lambda x: function(x).sum())(x)
        return dual, gradient, func.jvp(function, (x,), (x.cos(),))[1], func.vmap(function)(x)

    compiled = torch.compile(transformed, fullgraph=True, backend="aot_eager")
    assert_close(compiled(x), transformed(x))


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_dynamic_sizes(device, strict):
    model, free = Hourglass().to(device), torch.export.Dim.DYNAMIC
    example = torch.randn(2, 3, 10, 14, device=device)
    program = torch.export.export(
        model, (example,), dynamic_shapes=({0: free, 2: free, 3: free},), strict=strict
    )
    file = io.BytesIO()
    torch.export.save(program, file)
    x = torch.randn(3, 3, 13, 9, device=device)
    assert_close(torch.export.load(io.BytesIO(file.getvalue())).module()(x), model(x))


def test_an_exported_program_refuses_forward_mode_rather_than_give_zeros(x):
    program = torch.export.export(ops.NearestUnpool(2), (x := x.detach(),)).module()
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        func.jvp(program, (x,), (x,))
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        program(forward_ad.make_dual(x, x))


def test_export_takes_and_returns_switches(x):
    y, switches = torch.export.export(ops.MaxPool2d(2), (x,)).module()(x)
    unpool = torch.export.export(ops.MaxUnpool(), (y, switches)).module()
    assert_close(unpool(y, switches), ops.max_unpool(*ops.max_pool2d(x, 2)))


def test_jit_trace_is_quiet_saves_and_refuses_other_sizes(torchscript, x):
    model = Hourglass().to(x)
    with warnings.catch_warnings():
        warnings.simplefilter("error", torch.jit.TracerWarning)
        traced = torch.jit.trace(model, x)
    file = io.BytesIO()
    torch.jit.save(traced, file)
    loaded, other = torch.jit.load(io.BytesIO(file.getvalue())), torch.randn_like(x)
    assert_close(loaded(other), model(other))
    with pytest.raises((ValueError, RuntimeError), match=r"is for the size"):
        loaded(F.pad(x, (0, 1)))


def test_tensorboard_shows_the_graph(tmp_path):
    tensorboard = pytest.importorskip("torch.utils.tensorboard", exc_type=ImportError)
    with tensorboard.SummaryWriter(tmp_path) as writer:
        writer.add_graph(Hourglass(), torch.randn(1, 3, 6, 7))
    (events,) = tmp_path.iterdir()
    assert b"unpoolx::max_pool" in events.read_bytes()
    assert b"unpoolx::spread" in events.read_bytes()


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_meta_device(channels_last):
    with torch.device("meta"):
        model = Hourglass()
        x = laid_out(torch.empty(2, 3, 9, 11), channels_last).requires_grad_()
    model(x).sum().backward()
    assert x.grad.shape == x.shape
    y, switches = Pooling(x.shape, 2).ours(x)
    assert ops.max_unpool(y, switches).stride() == x.stride()
    assert switches.nbytes == 2 * 15


def test_activation_checkpointing_and_inference_mode(x):
    function = FUNCTIONS["overlapping"]
    with torch.inference_mode():
        inferred = function(x)
    again = torch.utils.checkpoint.checkpoint(function, x.requires_grad_(), use_reentrant=False)
    assert_close(again, inferred)
    assert_close(*(torch.autograd.grad(y.sum(), x)[0] for y in (again, function(x))))
