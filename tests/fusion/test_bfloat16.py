"""The fused layers under autocast, against torch's layers in float64."""

import copy
import platform
import subprocess
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from unpoolx import accelerate, models, ops
from unpoolx.fusion import Sequential
from unpoolx.models.enet import Bottleneck, Downsampling
from unpoolx.ops import build
from unpoolx.ops.fused import layers_library, tiles
from unpoolx.ops.fused.loss import summed_cross_entropy
from unpoolx.ops.fused.setting import fusion

needs_instructions = pytest.mark.skipif(
    not layers_library.HAS_BFLOAT16, reason="this CPU has no bfloat16 products"
)
pytestmark = pytest.mark.usefixtures("fused_kernels")
ROUNDING = 2**-8  # half of the gap between bfloat16's numbers, at most, over their size


def results(layer, x, dtype, fused=True, create_graph=False):
    """The output and every gradient. Each type gets the same numbers."""
    layer = copy.deepcopy(layer).to(torch.promote_types(dtype, torch.float32))
    x = x.bfloat16().to(dtype).requires_grad_()
    with fusion(fused), torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        y = layer(x)
    y = y[0] if isinstance(y, tuple) else y
    grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(0)).bfloat16().to(dtype)
    return y, *torch.autograd.grad(y, [x, *layer.parameters()], grad, create_graph=create_graph)


def errors(layer, x, **options):
    found = results(layer, x, torch.bfloat16, **options)
    assert [each.dtype for each in found] == [torch.bfloat16] * 2 + [torch.float32] * len(found[2:])
    exact = results(layer, x, torch.float64, fused=False)
    pairs = zip(found, exact, strict=True)
    return torch.stack([(a - b).norm() / b.norm() for a, b in pairs if b.norm() > 1e-6]).detach()


@pytest.fixture
def always_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "pays", lambda *_: True)


@needs_instructions
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel", "shape"),
    [
        (1, 1, 3, (1, 7, 9)),
        (35, 21, 3, (3, 45, 37)),  # odd channels and tiles leave half a pair
        (64, 130, 3, (1, 9, 11)),
        (301, 530, 3, (1, 5, 9)),  # the filters go in slices
        (5, 19, 7, (2, 23, 41)),
    ],
)
def test_tiles(inputs, outputs, kernel, shape, threads, always_tiles, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    layer = Sequential(nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2))
    x = torch.randn(shape[0], inputs, *shape[1:])
    assert type(results(layer, x, torch.bfloat16)[0].grad_fn).__name__ == "_ConvolutionBackward"
    assert errors(layer, x).max() < (6 if kernel == 3 else 1) * ROUNDING


class PoolAndDecode(nn.Module):
    def __init__(self, decoder):
        super().__init__()
        self.decode = Sequential(decoder, nn.Conv2d(19, 7, 3, padding=1))

    def forward(self, x):
        return self.decode(*ops.max_pool2d(x, 2, ceil_mode=True))


@needs_instructions
@pytest.mark.parametrize("decoder", ["switch", "zero", "nearest", "bilinear", "transpose"])
@pytest.mark.parametrize("create_graph", [False, True])
def test_tiles_of_pooled_maps(decoder, create_graph, always_tiles):
    layer = PoolAndDecode(models.decoders.make_decoder(decoder, 19))
    assert errors(layer, torch.randn(2, 19, 13, 22), create_graph=create_graph).max() < 6 * ROUNDING


@needs_instructions
@pytest.mark.parametrize("inputs", [1, 3, 4, 18, 32])
@pytest.mark.parametrize("outputs", [5, 16, 33, 80])
def test_thin_convolutions(inputs, outputs):
    for conv in (
        nn.Conv2d(inputs, outputs, 1),
        nn.Conv2d(inputs, outputs, 3, stride=2, padding=2, dilation=2),
        nn.Conv2d(inputs, outputs, (1, 5), padding=(0, 2)),
        nn.ConvTranspose2d(inputs, outputs, 3, stride=2, padding=1, output_padding=1),
    ):
        layer, x = Sequential(conv), torch.randn(2, inputs, 9, 13)
        assert type(results(layer, x, torch.bfloat16)[0].grad_fn).__name__ == "_ChainBackward"
        assert errors(layer, x).max() < 1.5 * ROUNDING


def normed_pooling():
    return Sequential(nn.BatchNorm2d(21), nn.PReLU(21), ops.MaxPool2d(2, ceil_mode=True))


@needs_instructions
@pytest.mark.parametrize(
    ("make", "channels"),
    [
        (lambda: Bottleneck(128, 2), 128),
        (lambda: Bottleneck(20, "asymmetric"), 20),
        (lambda: Downsampling(13, 44, 0, "switch"), 13),
        (normed_pooling, 21),
    ],
)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("create_graph", [False, True])
def test_blocks(make, channels, training, create_graph):
    layer, x = make().train(training), torch.randn(2, channels, 22, 30)
    # Rounding flips a few activations and switches, which would drown every other error.
    for each in layer.modules():
        if isinstance(each, nn.PReLU):
            nn.init.constant_(each.weight, 0.98)
    ours, torchs = errors(layer, x, create_graph=create_graph), errors(layer, x, fused=False)
    assert (ours < 2 * torchs + ROUNDING).all()


@needs_instructions
def test_statistics_are_summed_in_float32():
    layer, x = Sequential(nn.BatchNorm2d(5, momentum=1)), (torch.randn(3, 5, 50, 60) + 9).bfloat16()
    with torch.autocast("cpu"):
        layer(x)
    variance, mean = torch.var_mean(x.double(), (0, 2, 3))
    torch.testing.assert_close(layer[0].running_mean, mean.float())
    torch.testing.assert_close(layer[0].running_var, variance.float())


@needs_instructions
@pytest.mark.parametrize("kernel", [1, 3])
def test_half_a_pair_takes_nothing_from_the_next_image(kernel, always_tiles):
    x = torch.randn(2, 3, 8, 8)
    x[1] = torch.nan
    y, x_grad, *_ = results(
        Sequential(nn.Conv2d(3, 5, kernel, padding=kernel // 2)), x, torch.bfloat16
    )
    assert y[0].isfinite().all()
    assert y[1].isnan().all()
    assert x_grad.isfinite().all()


@needs_instructions
@pytest.mark.parametrize("name", ["enet", "segnet_basic"])
def test_inference(name, always_tiles):
    model = models.create(name, num_classes=5, decoder="nearest").eval()
    image = torch.rand(1, 3, 40, 56)
    with torch.no_grad():
        exact = model(image)
        with torch.autocast("cpu"):
            logits = model(image)
    assert logits.dtype == torch.bfloat16
    assert (logits - exact).norm() < 4 * ROUNDING * exact.norm()


@needs_instructions
def test_an_accelerated_network_keeps_exact_counts(always_tiles):
    count = nn.Conv2d(4, 1, 3, padding=1, bias=False)
    nn.init.ones_(count.weight)
    known = (torch.rand(1, 4, 20, 20) > 0.9).bfloat16()
    with torch.autocast("cpu"):
        expected = count(known)
        assert torch.equal(accelerate(count)(known), expected)


def both_ways(layer, *inputs):
    with torch.autocast("cpu"):
        found = layer(*inputs)
        with fusion(False):
            return found, layer(*inputs)


@needs_instructions
@pytest.mark.parametrize("kernel", [1, 3])
@torch.no_grad()
def test_weights_in_bfloat16_go_to_plain_layers(kernel):
    first, head = nn.Conv2d(4, 4, kernel, padding=kernel // 2), nn.Conv2d(4, 2, 1).bfloat16()
    layer = Sequential(first, nn.BatchNorm2d(4), head).eval()
    torch.testing.assert_close(*both_ways(layer, torch.randn(2, 4, 8, 8)), rtol=0.02, atol=0.02)


def test_norms_and_poolings_leave_float32_unrounded():
    depths = torch.randn(2, 3, 8, 8) + 1000
    found, expected = both_ways(Sequential(nn.BatchNorm2d(3)), depths)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-3)
    found, expected = both_ways(Sequential(nn.MaxPool2d(2, return_indices=True)), depths)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_users_layer_gets_its_extra_input_unrounded():
    class Extra(nn.Module):
        takes_extra_inputs = True

        def forward(self, x, extra):
            return extra

    grid = torch.rand(2, 8, 8, 2)
    found, _ = both_ways(Sequential(nn.Conv2d(3, 3, 1), Extra()), torch.rand(2, 3, 8, 8), grid)
    assert torch.equal(found, grid)


@needs_instructions
@pytest.mark.parametrize("channels", [1, 6])
def test_depthwise_transposed_convolutions(channels):
    layer = ops.SizedConvTranspose2d(channels, channels, 2, groups=channels, bias=False)
    assert errors(layer, torch.randn(2, channels, 8, 8)).max() < ROUNDING


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_loss_is_summed_in_float32(layout):
    logits = torch.randn(2, 19, 9, 13).bfloat16().contiguous(memory_format=layout).requires_grad_()
    labels, weights = torch.randint(19, (2, 9, 13)), torch.rand(19)
    loss = summed_cross_entropy(logits, labels, weights, 255)
    exact = F.cross_entropy(logits.double(), labels, weights.double(), reduction="sum")
    torch.testing.assert_close(loss, exact.float())
    torch.testing.assert_close(*(torch.autograd.grad(each, logits) for each in (loss, exact)))


def small(name):
    """A model and its inputs. The name "blocks" gives fused layers outside any model."""
    if name == "blocks":
        return Bottleneck(16), [torch.rand(2, 16, 17, 34)]
    if name in ("swwae", "conv_autoencoder"):
        return models.create(name), [torch.rand(2, 1, 28, 28)]
    model = models.create(name, width=0.25 if name == "enet" else 0.0625)
    if name == "generator":
        return model, [torch.tensor([0, 1]), torch.rand(2, 2)]
    return model, [torch.rand(2, 3, 33, 66)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["blocks", *models.names()])
def test_other_autocasts_leave_models_in_float32(name, dtype, monkeypatch):
    if dtype == torch.bfloat16:
        monkeypatch.setattr(layers_library, "HAS_BFLOAT16", False)
    (model, inputs), found = small(name), []
    for enabled in (True, False):
        torch.manual_seed(0)
        with torch.autocast("cpu", dtype, enabled):
            found.append(model.eval()(*inputs))
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the instructions are x86's")
def test_the_kernels_compile_on_a_cpu_that_cannot_run_them():
    flags = [*build._INSTRUCTION_SETS["AVX512"], "-mavx512bf16", "-std=c++17", "-fsyntax-only"]
    kernels = [each for each in layers_library.LIBRARY.sources if each.stem != "bindings"]
    subprocess.run(["c++", *flags, *kernels], check=True)
