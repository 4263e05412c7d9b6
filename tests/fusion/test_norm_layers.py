"""The fused norms and thin convolutions against torch's own layers."""

import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn

from unpoolx import ops
from unpoolx.fusion import AddShortcut, Sequential, run
from unpoolx.fusion.groups import Group
from unpoolx.fusion.plan import plan
from unpoolx.models.blocks import norm_act
from unpoolx.ops.fused.layers_library import channels_first, channels_last, kernels
from unpoolx.ops.fused.recompute import recomputing_input
from unpoolx.ops.fused.setting import fusion

DTYPES = [torch.float32, torch.float64]
ACTIVATIONS = ["none", "relu", "prelu"]
quick = settings(max_examples=100, deadline=None, derandomize=True, database=None)


pytestmark = pytest.mark.usefixtures("fused_kernels")


def make_norm(channels, act="prelu", eps=1e-3):
    """With scales and slopes of both signs, and a zero among each."""
    activation = {"none": None, "relu": nn.ReLU(), "prelu": nn.PReLU(channels)}[act]
    layer = norm_act(channels, eps, activation)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.normal_()
        layer.norm.running_mean.normal_()
        layer.norm.running_var.uniform_(0.5, 2)
        layer.norm.weight[2::7] = 0
        if act == "prelu":
            layer.act.weight[1::5] = 0
    return layer


def joined(norm, *between):
    """The layers of `norm`, with others before its activation."""
    return [norm.norm, *between, norm.act]


def pooled(norm, x):
    return run([norm, ops.MaxPool2d(2, ceil_mode=True)], x)


def outcome(module, call, inputs, fused):
    """The result, every gradient and the buffers after one step of a copy of `module`."""
    module = copy.deepcopy(module)
    inputs = [each.detach().clone().requires_grad_() for each in inputs]
    torch.manual_seed(1)
    with fusion(fused):
        y = call(module, *inputs)
        assert (type(y.grad_fn).__name__ in ("_ChainBackward", "_KeepBackward")) == fused
        grads = torch.autograd.grad(y, [*inputs, *module.parameters()], torch.randn(y.shape).to(y))
        with torch.no_grad():
            without_gradients = call(module, *inputs)
    return [y, without_gradients, *grads, *module.buffers(), torch.rand(1)]


def assert_fused_is_plain(module, call, *inputs):
    """Fused in the inputs' type, against plain in float64."""
    tolerance = 1e-9 if inputs[0].dtype == torch.float64 else 1e-4
    fused = outcome(module, call, inputs, True)
    plain = outcome(copy.deepcopy(module).double(), call, [x.double() for x in inputs], False)
    for got, expected in zip(fused, plain, strict=True):
        atol = tolerance * max(1, expected.abs().max().item())
        torch.testing.assert_close(got, expected, rtol=0, atol=atol, check_dtype=False)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("act", ACTIVATIONS)
@pytest.mark.parametrize("shape", [(2, 1, 1, 3), (3, 5, 7, 9), (1, 16, 8, 6), (2, 67, 23, 15)])
def test_norm_matches_torch(shape, act, training, dtype):
    layers = nn.Sequential(make_norm(shape[1], act), nn.Dropout2d(0.3)).to(dtype).train(training)
    x, residual = torch.randn(2, *shape, dtype=dtype) * 2 + 1
    assert_fused_is_plain(layers, lambda m, x: m[0](x), x)
    add = AddShortcut()
    assert_fused_is_plain(layers, lambda m, x: pooled(m[0], x)[0], x)
    assert_fused_is_plain(layers, lambda m, x: run(joined(m[0], add), x, x), x)
    assert_fused_is_plain(layers, lambda m, x: run(joined(*m), x), x)
    assert_fused_is_plain(layers, lambda m, x, r: run(joined(*m, add), x, r), x, residual)
    assert_fused_is_plain(layers, lambda m, x, r: run(joined(m[0], add), x, r), x, residual[:, :3])


@pytest.mark.parametrize("shape", [(2, 1, 1, 1), (2, 3, 5, 7), (1, 17, 31, 29), (2, 64, 24, 25)])
@pytest.mark.parametrize("act", ACTIVATIONS)
def test_pooling_breaks_ties_and_nans_as_torch_does(shape, act):
    layer = make_norm(shape[1], act).eval()
    x = torch.randint(-2, 3, shape).float()
    for special in (torch.nan, torch.inf, -torch.inf):
        x[torch.rand(shape) < 0.05] = special
    y, switches = pooled(layer, x)
    expected, indices = F.max_pool2d(layer(x).contiguous(), 2, ceil_mode=True, return_indices=True)
    torch.testing.assert_close(y, expected, rtol=0, atol=0, equal_nan=True)
    taps = indices // shape[3] % 2 * 2 + indices % shape[3] % 2
    assert torch.equal(switches.offsets().long(), taps)
    repacked = switches.in_layout(False).in_layout(True)
    assert torch.equal(switches.packed, repacked.packed)  # spare bits too


def test_relu_passes_nan_and_stops_negative_infinity():
    x = torch.tensor([torch.nan, -torch.inf, torch.inf, -1]).view(1, 1, 2, 2)
    y = norm_act(1, 1e-5, nn.ReLU()).eval()(x).flatten()
    assert y[0].isnan() and y[1:].tolist() == [0, torch.inf, 0]


def test_variance_survives_a_huge_mean_and_a_tiny_eps():
    x = torch.randn(2, 3, 90, 120) * 0.01 + 5000
    x[:, 1] = 254.3  # a constant channel comes out as the shift
    x[0, 2, 0, 0] = 0  # an outlier where a one-pass sum would take its pivot
    layer = norm_act(3, 1e-9)
    layer.norm.momentum = None
    y = layer(x)
    variance = x.double().var((0, 2, 3))
    torch.testing.assert_close(layer.norm.running_var.double(), variance, rtol=2e-5, atol=0)
    assert torch.equal(y[:, 1], torch.zeros(2, 90, 120))


def test_no_momentum_averages_the_batches():
    layer, batches = norm_act(4, 1e-5), torch.randn(3, 2, 4, 5, 5)
    layer.norm.momentum = None
    with torch.no_grad():
        for batch in batches:
            layer(batch)
    torch.testing.assert_close(layer.norm.running_mean, batches.mean((0, 1, 3, 4)))
    torch.testing.assert_close(layer.norm.running_var, batches.var((1, 3, 4)).mean(0))
    assert layer.norm.num_batches_tracked == 3


def test_a_frozen_backward_pass_ignores_later_batches():
    layer, x = make_norm(3).eval(), torch.randn(2, 3, 4, 4, requires_grad=True)
    (expected,) = torch.autograd.grad(layer(x).sum(), x)
    y = layer(x)
    layer.train()(x * 9)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], expected)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@quick
@given(
    data=st.data(),
    channels=st.tuples(*[st.sampled_from([1, 2, 3, 4, 6, 13, 16, 33, 70])] * 2),
    size=pairs(1, 15),
    kernel=pairs(1, 5),
    stride=pairs(1, 3),
    padding=pairs(0, 4),
    dilation=pairs(1, 3),
    transposed=st.booleans(),
    bias=st.booleans(),
    dtype=st.sampled_from(DTYPES),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_convolution_matches_torch(
    data, channels, size, kernel, stride, padding, dilation, transposed, bias, dtype, layout
):
    torch.manual_seed(0)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "bias": bias}
    spans = [d * (k - 1) + 1 - 2 * p for k, p, d in zip(kernel, padding, dilation, strict=True)]
    if transposed:
        extra = tuple(data.draw(st.integers(0, step - 1)) for step in stride)
        assume(all((n - 1) * s + span > 0 for n, s, span in zip(size, stride, spans, strict=True)))
        conv = nn.ConvTranspose2d(*channels, kernel, output_padding=extra, **options)
    else:
        assume(all(n >= span for n, span in zip(size, spans, strict=True)))
        conv = nn.Conv2d(*channels, kernel, **options)
    x = torch.randn(2, channels[0], *size, dtype=dtype).to(memory_format=layout)
    # A 1x1 convolution begins the chain, or a size-keeping one would go to the tiles.
    layers = Sequential(nn.Conv2d(channels[0], channels[0], 1), conv)
    assert_fused_is_plain(layers.to(dtype, memory_format=layout), nn.Module.__call__, x)


def bottleneck(wide, inner, act="prelu"):
    return nn.ModuleList(
        [
            nn.Conv2d(wide, inner, 1, bias=False),
            make_norm(inner, act),
            nn.Sequential(
                nn.Conv2d(inner, inner, (1, 3), padding=(0, 1), bias=False),
                nn.Conv2d(inner, inner, (3, 1), padding=(2, 0), dilation=2),
            ),
            make_norm(inner, act),
            nn.Conv2d(inner, wide, 1, bias=False),
            make_norm(wide, act),
            nn.Dropout2d(0.3),
        ]
    )


def through(layers, x, residual=None):
    *layers, last, dropout = layers
    layers += joined(last, dropout, AddShortcut())
    return run(layers, x, x if residual is None else residual)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", ["training", "frozen", "eval"])
@pytest.mark.parametrize(
    ("wide", "inner", "act"), [(7, 2, "prelu"), (16, 4, "relu"), (70, 17, "none")]
)
def test_bottleneck_matches_torch(wide, inner, act, mode, dtype):
    layers = bottleneck(wide, inner, act).to(dtype).train(mode != "eval")
    for module in layers.modules():
        if mode == "frozen" and isinstance(module, nn.BatchNorm2d):
            module.eval()
    x = torch.randn(2, wide, 21, 19, dtype=dtype)
    assert_fused_is_plain(layers, through, x)
    assert_fused_is_plain(layers, through, x, x[:, :5].flip(0))


def test_a_flat_region_stays_flat():
    """Or rounding would decide its switches."""
    layers, x = bottleneck(16, 4).eval(), torch.randn(1, 16, 1, 1).expand(1, 16, 30, 41)
    with torch.no_grad():
        inside = through(layers, x)[..., 2:-2, 1:-1]
    assert torch.equal(inside, inside[..., :1, :1].expand_as(inside))


def test_expansions_anywhere_in_a_chain():
    widths = (2, 3, 5)
    layers = nn.ModuleList([make_norm(2)])
    for before, after in itertools.pairwise(widths):
        layers += [nn.Conv2d(before, after, 1, bias=False), make_norm(after), make_norm(after)]
    x = torch.randn(2, 2, 5, 4, dtype=torch.float64)

    def call(layers, x):
        return run([*layers[:-1], *joined(layers[-1], AddShortcut())], x, x)

    assert_fused_is_plain(layers.double(), call, x)
    assert_fused_is_plain(layers[1:], call, x)


def test_first_and_second_derivatives_match_finite_differences():
    layers = bottleneck(3, 2).double()
    conv, norm = nn.Conv2d(3, 2, 1).double(), make_norm(3).double()

    def call(x):
        torch.manual_seed(3)
        return recomputing_input(conv, norm(pooled(norm, through(layers, x))[0]))

    x = torch.randn(2, 3, 3, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(call, x, fast_mode=True)
    assert torch.autograd.gradgradcheck(call, x, fast_mode=True)


def test_batched_backward_gives_the_jacobian():
    layer, x = make_norm(2), torch.randn(2, 2, 2, 2)
    batched = torch.autograd.functional.jacobian(layer, x, vectorize=True)
    torch.testing.assert_close(batched, torch.autograd.functional.jacobian(layer, x))


def kept_storages(call):
    kept = set()

    def pack(tensor):
        kept.add(tensor.untyped_storage().data_ptr())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        result = call()
    return result, kept


def test_recomputing_keeps_the_weight_and_not_the_input():
    layers = nn.Sequential(make_norm(5, "relu"), nn.Conv2d(5, 4, 3))
    x = torch.randn(2, 5, 6, 7)
    assert_fused_is_plain(layers, lambda m, x: recomputing_input(m[1], m[0](x)), x)

    middle = layers[0](x)
    _, kept = kept_storages(lambda: recomputing_input(layers[1], middle))
    assert layers[1].weight.data_ptr() in kept and middle.data_ptr() not in kept

    y = recomputing_input(layers[1], middle)
    first, again = (torch.autograd.grad(y.sum(), layers[1].weight, retain_graph=True) for _ in "12")
    assert torch.equal(first[0], again[0])
    with torch.no_grad():
        layers[1].weight.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_recomputing_keeps_an_input_that_was_changed_in_place():
    middle = make_norm(3)(torch.randn(2, 3, 4, 4)).mul_(2)
    _, kept = kept_storages(lambda: recomputing_input(nn.Conv2d(3, 3, 1), middle))
    assert middle.data_ptr() in kept


@pytest.mark.parametrize(
    "layer",
    [
        nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 4, 1)),
        nn.ConvTranspose2d(4, 4, 3, groups=2),
        nn.BatchNorm2d(4, affine=False),
        nn.BatchNorm2d(4, track_running_stats=False),
        nn.SyncBatchNorm(4),
        nn.LeakyReLU(0.2),
        nn.PReLU(4),
    ],
)
def test_other_layers_are_called_as_they_are(layer):
    x = torch.randn(2, 4, 5, 5)
    assert [type(each) for each in plan([layer])] == [Group]
    assert torch.equal(run([layer], x), layer(x))


@pytest.mark.parametrize(
    "options", [{"groups": 2}, {"padding": "same", "dilation": 2}, {"padding_mode": "reflect"}]
)
def test_other_convolutions_are_torchs_own(options):
    conv, x = nn.Conv2d(4, 4, 3, **options), torch.randn(2, 4, 5, 5)
    assert torch.equal(run([conv], x), conv(x))


def test_one_slope_for_all_channels():
    layers = Sequential(nn.Conv2d(3, 5, 1), norm_act(5, 1e-5, nn.PReLU())).double()
    assert_fused_is_plain(layers, nn.Module.__call__, torch.randn(2, 3, 4, 6).double())


def test_hooks_fire_on_every_layer():
    layers, x = bottleneck(4, 2), torch.randn(2, 4, 5, 5)
    for module in list(layers.modules())[1:]:
        if module is layers[-2]:  # `through` takes it apart
            continue
        calls = []
        with module.register_forward_hook(lambda *_, calls=calls: calls.append(1)):
            through(layers, x)
        assert calls == [1], module


def test_mistakes_are_refused():
    x = torch.randn(2, 4, 5, 5)
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        norm_act(4, 1e-5)(x[:1, :, :1, :1])
    with pytest.raises(RuntimeError, match="calls for 4"):
        norm_act(3, 1e-5)(x)
    with pytest.raises(RuntimeError, match="mixed dtype"):
        norm_act(4, 1e-5).double()(x)
    with pytest.raises(RuntimeError, match="does not fit"):
        run([nn.BatchNorm2d(4), AddShortcut()], x, x[..., :4])
    with pytest.raises(RuntimeError, match="does not fit"):
        run([nn.Conv2d(3, 3, 1)], x)
    with pytest.raises(RuntimeError, match="too small"):
        run([nn.Conv2d(4, 3, 6, stride=2)], x)
    with pytest.raises(RuntimeError, match="expected a gradient of shape"):
        kernels.convolve_backward(
            x, x, torch.ones(4, 4, 3, 3), [1, 1, 0, 0, 1, 1, 0, 0, 0], True, None
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 3, 1, 2), (2, 11, 37, 53), (1, 64, 9, 16)])
def test_layouts(shape, dtype):
    x = torch.randn(shape, dtype=dtype)
    last = channels_last(x)
    first = channels_first(last)
    assert last.is_contiguous(memory_format=torch.channels_last) and first.is_contiguous()
    assert torch.equal(last, x) and torch.equal(first, x)


def test_switches_unpool_to_the_maxima():
    layer, x = make_norm(6, "none").eval(), torch.randn(2, 6, 7, 9)
    y, switches = pooled(layer, x)
    expected, indices = F.max_pool2d(layer(x), 2, ceil_mode=True, return_indices=True)
    assert torch.equal(
        ops.max_unpool(y, switches), F.max_unpool2d(expected, indices, 2, output_size=(7, 9))
    )
