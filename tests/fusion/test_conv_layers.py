"""The fused convolutions inside decoders, blocks and whole models, against the plain ones."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.nn.utils import prune

from unpoolx import models, ops
from unpoolx.fusion import run
from unpoolx.models.blocks import ConvBlock, Up, he_conv
from unpoolx.models.decoders import make_decoder
from unpoolx.models.decoders.interpolation import Transpose
from unpoolx.models.decoders.unpooling import Nearest
from unpoolx.models.generator import up_conv
from unpoolx.ops.fused.conv import conv2d
from unpoolx.ops.fused.setting import fusion

DECODERS = ["switch", "zero", "nearest", "bilinear", "transpose", "dense_transpose"]


def assert_same_with_gradients(found, expected, inputs):
    grad = torch.randn_like(expected)
    torch.testing.assert_close(
        (found, *torch.autograd.grad(found, inputs, grad)),
        (expected, *torch.autograd.grad(expected, inputs, grad)),
        rtol=1e-10,
        atol=1e-10,
    )


def check_decoder(decoder, kernel, size, ceil_mode):
    conv = nn.Conv2d(3, 2, kernel, padding=kernel // 2).double()
    large = torch.randn(2, 3, *size, dtype=torch.float64)
    x, switches = ops.max_pool2d(large, decoder.factor, ceil_mode=ceil_mode)
    for parameter in decoder.double().parameters():
        nn.init.normal_(parameter)
    inputs = [x.requires_grad_(), *conv.parameters(), *decoder.parameters()]
    found = run([decoder, conv], x, switches)
    with fusion(False):
        expected = conv(decoder(x, switches))
    assert_same_with_gradients(found, expected, inputs)


@pytest.mark.parametrize("name", DECODERS)
@pytest.mark.parametrize("factor", [2, 3, 4])
def test_each_decoders_form_is_exact_at_every_border(conv_route, name, factor):
    for kernel in (1, 3, 7):
        for size, ceil_mode in [
            ((12, 25), True),
            ((11, 26), False),
            ((1, 3), True),
            ((4, 7), False),
        ]:
            check_decoder(make_decoder(name, 3, factor), kernel, size, ceil_mode)


@pytest.mark.parametrize(("factor", "taps"), [(2, 2), (2, 4), (2, 8), (3, 6), (8, 16)])
def test_gradient_of_a_transposed_decoders_taps(always_tiles, factor, taps):
    decoder, size = Transpose(19, factor, taps).double(), (5 * factor - 1, 4 * factor + 1)
    nn.init.normal_(decoder.weight)
    x = torch.randn(2, 19, 5, 4, dtype=torch.float64, requires_grad=True)
    with fusion(False):
        expected = decoder.to_size(x, size)
    assert_same_with_gradients(decoder.to_size(x, size), expected, [x, decoder.weight])
    assert torch.autograd.gradgradcheck(
        lambda x, _: decoder.to_size(x, size), (x, decoder.weight), fast_mode=True
    )


@pytest.mark.parametrize("kernel", [3, 7])
@pytest.mark.parametrize("relu", [False, True])
def test_dense_convolution(conv_route, kernel, relu):
    x = torch.randn(2, 9, 23, 41, dtype=torch.float64, requires_grad=True)
    conv = nn.Conv2d(9, 17, kernel, padding="same").double()
    expected = conv(x).relu() if relu else conv(x)
    layers = [conv, nn.ReLU()] if relu else [conv]
    assert_same_with_gradients(run(layers, x), expected, [x, *conv.parameters()])
    with torch.no_grad():
        torch.testing.assert_close(run(layers, x), expected)


@pytest.mark.parametrize("kernel", [3, 7])
def test_equal_patches_give_equal_outputs(always_tiles, kernel):
    x = torch.randn(2, 3, 50, 61)
    x[0, :, :30, 9:45] = x[0, :, 20:, 30:] = torch.randn(3, 1, 1)  # a flat region with corners
    x[1, :, 5:25] = torch.randn(3, 20, 1)  # stripes each way
    x[1, :, 25:, :30] = torch.randn(3, 1, 30)
    x[1, :, 35:, 45:] = 0  # like the padding beside it
    weight = torch.randn(5, 3, kernel, kernel)
    found = conv2d(x, weight)
    torch.testing.assert_close(found, F.conv2d(x, weight, padding="same"), rtol=0, atol=2e-4)
    patches = F.unfold(x, kernel, padding=kernel // 2).unflatten(2, (50, 61))
    for axis in (2, 3):
        tied = (patches.diff(dim=axis) == 0).all(1)
        assert tied.sum() > 500
        assert (found.diff(dim=axis) == 0).all(1)[tied].all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_small_flat_maps_keep_the_plain_layers_ties(dtype):
    x, weight = torch.rand(1, 3, 32, 64, dtype=dtype), torch.randn(4, 3, 3, 3, dtype=dtype)
    x[..., :16, :32] = torch.rand(3, 1, 1)
    found = conv2d(x.contiguous(memory_format=torch.channels_last), weight)
    assert torch.equal(found, F.conv2d(x, weight, padding=1))


@pytest.mark.parametrize(
    "options",
    [
        {"padding": 0},
        {"stride": 2},
        {"dilation": 2},
        {"groups": 2},
        {"padding_mode": "reflect"},
        {"kernel_size": (3, 1)},
    ],
)
def test_other_convolutions_give_what_torch_gives(always_tiles, options):
    conv = nn.Conv2d(4, 4, **{"kernel_size": 3, "padding": 1} | options)
    x, switches = ops.max_pool2d(torch.randn(1, 4, 12, 12), 2)
    torch.testing.assert_close(run([conv], x), conv(x))
    decoder = make_decoder("switch", 4)
    torch.testing.assert_close(run([decoder, conv], x, switches), conv(decoder(x, switches)))


def test_a_decoders_subclass_is_obeyed():
    class Doubled(Nearest):
        def forward(self, x, switches):
            return 2 * super().forward(x, switches)

    check_decoder(Doubled(3, 2), 3, (8, 8), True)


def test_weights_lent_for_the_forward_pass_serve_backward_too(conv_route):
    up = Up(make_decoder("transpose", 3), ConvBlock(he_conv(3, 3, 3))).double()
    x, switches = ops.max_pool2d(torch.randn(2, 3, 8, 8, dtype=torch.float64), 2)
    lent = {name: torch.randn_like(p, requires_grad=True) for name, p in up.named_parameters()}
    found = torch.func.functional_call(up, lent, (x.requires_grad_(), switches))
    with fusion(False):
        expected = torch.func.functional_call(up, lent, (x, switches))
    assert_same_with_gradients(found, expected, [x, *lent.values()])


def with_statistics(model):
    """In eval mode, with BatchNorms that are far from the identity."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean):
                nn.init.normal_(tensor)
            nn.init.uniform_(module.running_var, 0.5, 2)
    return model.eval()


@torch.no_grad()
def test_folding_follows_every_change_of_the_weights(conv_route):
    block = with_statistics(ConvBlock(he_conv(3, 5, 3)).double())
    x = torch.randn(2, 3, 9, 10, dtype=torch.float64)
    for tensor in block.state_dict().values():
        with torch.profiler.profile() as profile:
            found = block(x)
        assert not any("norm" in event.name for event in profile.events())
        torch.testing.assert_close(found, block.norm.norm(block.conv(x)).relu())
        tensor.data.add_(1)  # which leaves no trace in the version counter


@torch.no_grad()
def test_hooks_and_pruning_still_work(always_tiles):
    model = with_statistics(models.create("segnet_basic", width=1 / 16).double())
    image, seen = torch.rand(1, 3, 40, 40, dtype=torch.float64), []
    last = model.decoder[-1]
    for module in (last, last.decoder, last.blocks[0].conv, last.blocks[0].norm, model.classifier):
        with module.register_forward_hook(lambda module, *_: seen.append(module)):
            model(image)
        assert seen.pop() is module
    prune.l1_unstructured(last.blocks[0].conv, "weight", 0.5)
    last.blocks[0].conv.weight_orig.mul_(2)
    found = model(image)
    with fusion(False):
        torch.testing.assert_close(found, model(image))


@pytest.mark.parametrize("grad", [False, True])
def test_a_hook_on_any_one_module_fires_and_changes_nothing(always_tiles, grad):
    model = with_statistics(models.create("segnet_basic", width=1 / 32).double())
    image, seen = torch.rand(1, 3, 17, 18, dtype=torch.float64), []
    with torch.set_grad_enabled(grad):
        expected = model(image)
        for module in (*model.encoder[0].modules(), *model.decoder[-1].modules()):
            if not isinstance(module, nn.ModuleList):
                with module.register_forward_hook(lambda module, *_: seen.append(module)):
                    torch.testing.assert_close(model(image), expected)
                assert seen == [module]
                seen.clear()


@pytest.mark.parametrize("part", ["block", "norm", "shift"])
@torch.no_grad()
def test_parts_of_a_stage_can_be_replaced(always_tiles, part):
    model = with_statistics(models.create("segnet_basic", width=1 / 32))
    for stage in (*model.encoder, *model.decoder):
        block = stage.blocks[0]
        if part == "block":
            stage.blocks[0] = nn.Sequential(block, nn.Tanh())
        elif part == "norm":
            block.norm = nn.GroupNorm(1, 2)
        else:
            block.norm.norm.bias = None
    image = torch.rand(1, 3, 17, 18, dtype=torch.float64)
    x, where = model.double().preprocess(image), []
    with fusion(False):
        for down in model.encoder:
            x, switches = ops.max_pool2d(down.blocks[0](x), 2, ceil_mode=True)
            where.append(switches)
        for up in model.decoder:
            x = up.blocks[0](ops.max_unpool(x, where.pop()))
    torch.testing.assert_close(model(image), model.classifier(x))


@torch.no_grad()
def test_a_pruned_up_convolution_follows_its_weights():
    layer, x = up_conv("zero", 3, 2, 5), torch.randn(1, 3, 4, 5)
    prune.l1_unstructured(layer.conv, "weight", 0.5)
    weight = layer.conv.weight_orig.mul_(2) * layer.conv.weight_mask
    expected = F.conv2d(ops.zero_unpool(x, 2), weight, layer.conv.bias, padding=2)
    torch.testing.assert_close(layer(x), expected)


@pytest.mark.parametrize(
    ("name", "decoder"), [("segnet", "switch"), *(("segnet_basic", name) for name in DECODERS)]
)
def test_whole_models_in_float64(conv_route, name, decoder):
    fused = models.create(name, num_classes=3, decoder=decoder, width=5 / 64).double()
    plain = copy.deepcopy(fused)
    image, grad = torch.rand(2, 2, 3, 45, 67, dtype=torch.float64)
    results = []
    for model, on in ((fused, True), (plain, False)):
        with fusion(on):
            logits = model(image)
            grads = torch.autograd.grad(logits, list(model.parameters()), grad / 100)
            with torch.no_grad():
                results.append((logits, grads, list(model.buffers()), model.eval()(image)))
    assert results[0][0].is_contiguous() and results[0][-1].is_contiguous()
    torch.testing.assert_close(*results, rtol=1e-7, atol=1e-7)


@torch.no_grad()
def test_float32_predictions_agree():
    model = with_statistics(models.create("segnet_basic", width=0.25))
    image = torch.rand(2, 3, 90, 120)
    image[:, :, :40] = 1  # an overexposed sky, where all switches tie
    found = model(image).argmax(1)
    with fusion(False):
        expected = model(image).argmax(1)
    assert expected.unique().numel() > 1
    assert (found == expected).float().mean() > 0.99


@torch.no_grad()
def test_float32_predictions_agree_on_an_overexposed_frame(real_data):
    with Image.open(sorted((real_data / "camvid/train").iterdir())[120]) as frame:
        image = torch.from_numpy(np.array(frame)).permute(2, 0, 1)[None] / 255
    assert (image == 1).all(1).float().mean() > 0.1
    model = models.create("segnet_basic", width=0.5)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    model(image)
    found = model.eval()(image).argmax(1)
    with fusion(False):
        assert (found == model(image).argmax(1)).float().mean() > 0.99


@torch.no_grad()
def test_a_folded_stage_compiles_whole(always_tiles):
    up = with_statistics(Up(make_decoder("nearest", 3), ConvBlock(he_conv(3, 4, 3), relu=False)))
    up, classifier = up.double(), he_conv(4, 2, 1).double()
    x, switches = ops.max_pool2d(torch.randn(2, 3, 15, 16, dtype=torch.float64), 2)
    found = torch.compile(run, backend="eager", fullgraph=True)([up, classifier], x, switches)
    with fusion(False):
        torch.testing.assert_close(found, classifier(up(x, switches)))


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@torch.no_grad()
def test_traces_and_exports_hold_plain_convolutions(torchscript, always_tiles):
    model = with_statistics(models.create("segnet_basic", width=1 / 32).double())
    image = torch.rand(1, 3, 33, 40, dtype=torch.float64)
    traced = torch.jit.trace(model, image, check_trace=False)
    exported = torch.export.export(model, (image,)).module()
    for runnable, graph in ((traced, traced.inlined_graph), (exported, exported.graph)):
        assert "unpoolx_conv" not in str(graph)
        torch.testing.assert_close(runnable(image), model(image))
