"""The ops without native kernels, and as the compiler sees them off the CPU."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from tests.ops.cases import (
    DTYPES,
    FLOATS,
    Pooling,
    assert_like_reference,
    assert_same,
    awkward,
    examples,
    laid_out,
)
from unpoolx import ops
from unpoolx.ops import pointwise, reference


@pytest.fixture(autouse=True)
def no_kernels(monkeypatch):
    monkeypatch.setenv("UNPOOLX_BACKEND", "reference")
    torch.compiler.reset()


@st.composite
def blockwise(draw, dims):
    dims = draw(dims)
    stride = [draw(st.integers(1, 2 if dims == 3 else 4)) for _ in range(dims)]
    kernel = [draw(st.integers(1, step)) for step in stride]
    size = [each + draw(st.integers(0, 6)) for each in kernel]
    shape = (draw(st.integers(1, 2)), draw(st.integers(1, 5)), *size)
    return Pooling(shape, tuple(kernel), tuple(stride), ceil_mode=draw(st.booleans()))


@examples(80)
@given(blockwise(st.integers(1, 3)), st.sampled_from(DTYPES), st.booleans())
def test_the_pointwise_primitives_are_the_reference(device, pooling, dtype, channels_last):
    x = laid_out(awkward(pooling.shape, dtype), channels_last).to(device)
    assert pointwise.suits(pooling.geometry)
    assert_like_reference(pointwise, x, pooling.geometry, channels_last)


@examples(100)
@given(blockwise(st.just(2)), st.sampled_from(FLOATS), st.booleans(), st.booleans())
def test_torchs_kernels_give_the_references_values_and_bytes(device, pooling, dtype, last, other):
    x = laid_out(awkward(pooling.shape, dtype), last)
    y, switches = pooling.ours(x.to(device))
    where = pooling.geometry, switches.channels_last
    want, packed = reference.max_pool(x, *where)
    assert_same(y, want)
    assert_same(
        ops.max_unpool(laid_out(y, other), switches), reference.spread(want, packed, *where)
    )
    assert_same(ops.pool_at(laid_out(x, other).to(device), switches), want)
    assert switches.held_indices is not None
    assert_same(switches.packed, packed)


def test_a_round_trip_with_backward_takes_few_ops():
    calls = []

    class Counter(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            calls.extend([op] * (not op.is_view))
            return op(*args, **(kwargs or {}))

    x = torch.randn(2, 8, 6, 6, requires_grad=True)
    with Counter():
        torch.autograd.grad(ops.max_unpool(*ops.max_pool2d(x, 2)), x, x)
    assert len(calls) <= 10, calls


@pytest.mark.parametrize(
    "use",
    [
        lambda y, switches: ops.max_unpool(y, pickle.loads(pickle.dumps(switches))),
        lambda y, switches: ops.max_unpool(y, copy.copy(switches)),
        lambda y, switches: torch.func.vmap(ops.max_unpool)(y, switches),
        lambda y, switches: torch.func.vmap(ops.max_unpool, (0, None))(y[None], switches)[0],
        lambda y, switches: torch.func.vmap(lambda y: ops.max_unpool(y, switches))(y[None])[0],
        torch.compile(ops.max_unpool, fullgraph=True, backend="eager"),
    ],
)
def test_held_indices_go_wherever_switches_do(use):
    x = torch.randn(2, 3, 5, 6)
    want = F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=(5, 6))
    assert_same(use(*ops.max_pool2d(x, 2)), want)


def hourglass(x, ceil_mode):
    y, switches = ops.max_pool2d(x, 2, ceil_mode=ceil_mode)
    y = y + ops.pool_at(2 * x, switches) + ops.zero_pool(x, 2, y.shape[2:])
    size = x.shape[2:]
    large = ops.zero_unpool(y, 2, size) + ops.nearest_unpool(y, 2, size)
    return ops.max_unpool(y, switches) + large, switches.packed


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_the_compiler_sees_no_op_of_ours(device, ceil_mode):
    graphs = []

    def backend(graph, _):
        graphs.append(graph.print_readable(print_output=False))
        return graph.forward

    x = awkward((4, 3, 11, 9), torch.float32).to(device).requires_grad_()
    grad = awkward(x.shape, torch.float32, special=False).to(device)
    got = torch.compile(hourglass, fullgraph=True, backend=backend)(x, ceil_mode)
    want = hourglass(x, ceil_mode)
    assert_same(got[0], want[0])
    assert_same(got[1], want[1])
    assert_same(*(torch.autograd.grad(y, x, grad)[0] for y, _ in (got, want)))
    assert "torch.ops.unpoolx" not in graphs[0]


@pytest.mark.parametrize(("where", "is_opaque"), [("cpu", True), ("meta", False)])
def test_only_the_cpu_keeps_its_kernels_under_the_compiler(monkeypatch, where, is_opaque):
    monkeypatch.delenv("UNPOOLX_BACKEND")
    graphs = []

    def backend(graph, _):
        graphs.append(graph.print_readable(print_output=False))
        return graph.forward

    torch.compile(hourglass, fullgraph=True, backend=backend)(
        torch.ones(1, 2, 4, 4).to(where), True
    )
    assert ("torch.ops.unpoolx" in graphs[0]) == is_opaque


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_values_are_the_same_at_odd_sizes_ties_and_nans(device, backend, request):
    if backend == "inductor" and device.type == "cpu":
        request.getfixturevalue("heavy")

    def round_trip(x):
        return ops.max_unpool(*ops.max_pool2d(-x, 2, ceil_mode=True))

    x = laid_out(awkward((2, 19, 11, 9), torch.float32), True).to(device).requires_grad_()
    grad = awkward(x.shape, torch.float32, special=False).to(device)
    want, kept = round_trip(x), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        got = torch.compile(round_trip, fullgraph=True, backend=backend)(x)
    assert 0 < sum(each.nbytes for each in kept) < x.nbytes / 2
    assert_same(got, want)
    assert_same(*(torch.autograd.grad(y, x, grad)[0] for y in (got, want)))


@pytest.mark.parametrize("channels_last", [False, True])
def test_compiled_pooling_reads_its_input_once(device, channels_last, request):
    if device.type == "cpu":
        request.getfixturevalue("heavy")
    from torch._inductor import config, metrics

    x = laid_out(awkward((2, 19, 122, 130), torch.float32), channels_last).to(device)
    # Inductor pads such odd strides on a GPU, which must not move the switches.
    with config.patch(disable_padding_cpu=False, force_disable_caches=True):
        torch._logging.set_logs(inductor_metrics=True)  # or it does not count
        request.addfinalizer(torch._logging.set_logs)
        before = metrics.num_bytes_accessed
        _, got = torch.compile(lambda x: ops.max_pool2d(x, 2), fullgraph=True)(x)
    assert x.nbytes < metrics.num_bytes_accessed - before < 1.5 * x.nbytes
    assert_same(got.packed, reference.max_pool(x.cpu(), got.geometry, channels_last)[1])
