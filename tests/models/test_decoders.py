"""The learned decoders, each against its definition worked out in another way."""

import copy
import itertools
import json

import pytest
import torch
import torch.nn.functional as F

from unpoolx import models, ops
from unpoolx.commands.main import run_command
from unpoolx.comparison import costs
from unpoolx.errors import UserError
from unpoolx.models.blocks import ConvBlock, Down, Up, he_conv
from unpoolx.models.decoders import make_decoder, make_pool
from unpoolx.models.decoders.index import Indices
from unpoolx.ops.fused.setting import fusion

LEARNED = ["subpixel", "dysample", "index", "skip"]
# Channels, factor, and the size before a pooling in ceil mode.
CASES = [(8, 2, (6, 10)), (6, 2, (7, 5)), (5, 3, (7, 9)), (1, 16, (17, 30)), (4, 2, (1, 1))]
cases = pytest.mark.parametrize(("channels", "factor", "size"), CASES)


def pooled(channels, factor, size):
    """A map, its maxima and their switches."""
    guide = torch.randn(2, channels, *size, dtype=torch.float64)
    return guide, *ops.max_pool2d(guide, factor, ceil_mode=True)


def trained_looking(module):
    for parameter in module.parameters():
        parameter.detach().normal_(std=parameter[0].numel() ** -0.5)
    return module


def enlarged(x, factor, size, mode="bilinear"):
    return F.interpolate(x, scale_factor=factor, mode=mode)[..., : size[0], : size[1]]


@cases
def test_subpixel_starts_as_nearest_and_is_a_transposed_convolution(channels, factor, size):
    _, x, switches = pooled(channels, factor, size)
    decoder = make_decoder("subpixel", channels, factor).double()
    torch.testing.assert_close(decoder(x, switches), enlarged(x, factor, size, "nearest"))

    taps = trained_looking(decoder).conv.weight.unflatten(0, (channels, factor, factor))
    kernel = x.new_zeros(channels, channels, 3 * factor, 3 * factor)
    for a, b in itertools.product(range(factor), repeat=2):
        kernel[..., a::factor, b::factor] = taps[:, a, b].transpose(0, 1).flip(2, 3)
    expected = F.conv_transpose2d(x, kernel, stride=factor, padding=factor)
    torch.testing.assert_close(decoder(x, switches), expected[..., : size[0], : size[1]])


@cases
def test_dysample_without_offsets_is_bilinear(channels, factor, size):
    _, x, switches = pooled(channels, factor, size)
    decoder, expected = make_decoder("dysample", channels, factor), enlarged(x, factor, size)
    torch.testing.assert_close(decoder.double()(x, switches), expected, atol=0.02, rtol=0)
    decoder.offsets.weight.detach().zero_()
    torch.testing.assert_close(decoder(x, switches), expected)


@pytest.mark.parametrize(("channels", "groups"), [(8, 4), (21, 3), (10, 2), (11, 1)])
def test_dysample_reads_each_group_where_its_offsets_point(channels, groups):
    """Interpolating a map of coordinates gives the point that was read."""
    decoder = trained_looking(make_decoder("dysample", channels).double())
    rows, columns = torch.meshgrid(torch.arange(3.0), torch.arange(4.0), indexing="ij")
    x = (columns + 10 * rows).double() + torch.arange(2 * channels).view(2, -1, 1, 1) / 7
    offsets = decoder.offsets(x).unflatten(1, (groups, 2, 2, 2)).detach()
    found = decoder.to_size(x, (6, 8))
    for channel, a, b in itertools.product(range(channels), range(2), range(2)):
        across, down = offsets[:, channel // (channels // groups), :, a, b].unbind(1)
        column = (columns + (-0.25, 0.25)[b] + across / 4).clamp(0, 3)
        row = (rows + (-0.25, 0.25)[a] + down / 4).clamp(0, 2)
        expected = column + 10 * row + x[:, channel, :1, :1]
        torch.testing.assert_close(found[:, channel, a::2, b::2], expected, atol=1e-5, rtol=0)


def test_dysample_keeps_its_points_apart_in_half_precision():
    decoder, x = make_decoder("dysample", 4).bfloat16(), torch.randn(1, 4, 2, 600).bfloat16()
    found = decoder.to_size(x, (4, 1200))
    assert found.dtype == torch.bfloat16
    torch.testing.assert_close(found.float(), enlarged(x.float(), 2, (4, 1200)), atol=0.03, rtol=0)


@cases
def test_index_with_one_hot_indices_is_max_unpooling(channels, factor, size):
    """All channels share the indices, so the maxima of one decide."""
    _, where = F.max_pool2d(torch.randn(2, 1, *size), factor, ceil_mode=True, return_indices=True)
    one_hot = torch.zeros(2, 1, size[0] * size[1]).scatter(2, where.flatten(2), 1)
    where, x = where.repeat(1, channels, 1, 1), torch.randn(2, channels, *where.shape[2:])
    switches = ops.Switches.from_indices(where, size, factor, ceil_mode=True)
    found = make_decoder("index", channels, factor)(x, Indices(one_hot.unflatten(2, size)))
    assert torch.equal(found, make_decoder("switch", channels, factor)(x, switches))


@cases
def test_index_pools_and_unpools_as_the_paper_says(channels, factor, size):
    guide, x, _ = pooled(channels, factor, size)
    pool = make_pool("index", ops.MaxPool2d(factor, ceil_mode=True), channels).double()
    found, indices = trained_looking(pool)(guide)
    up = make_decoder("index", channels, factor)(x, indices)

    conv, norm, _, cells = pool.logits
    whole = F.pad(guide, (0, -size[1] % factor, 0, -size[0] % factor), mode="replicate")
    hidden = F.conv2d(whole, conv.weight, stride=factor, padding=factor // 2)
    hidden = F.batch_norm(hidden, None, None, norm.weight, norm.bias, training=True).clamp(0, 6)
    gates = F.conv2d(hidden, cells.weight).sigmoid()
    shares = gates.exp() / gates.exp().sum(1, keepdim=True)
    mean, spread = torch.zeros_like(x), torch.zeros_like(whole)
    for cell, (a, b) in enumerate(itertools.product(range(factor), repeat=2)):
        mean += shares[:, cell, None] * whole[..., a::factor, b::factor]
        spread[..., a::factor, b::factor] = gates[:, cell, None] * x
    torch.testing.assert_close((found, up), (mean, spread[..., : size[0], : size[1]]))


@pytest.mark.parametrize("ceil_mode", [True, False])
def test_index_starts_near_average_pooling(ceil_mode):
    x = torch.randn(2, 3, 7, 9)
    found, indices = make_pool("index", ops.MaxPool2d(2, ceil_mode=ceil_mode), 3)(x)
    torch.testing.assert_close(found, F.avg_pool2d(x, 2, ceil_mode=ceil_mode), atol=0.01, rtol=0)
    torch.testing.assert_close(indices.weights, torch.full((2, 1, 7, 9), 0.5), atol=0.01, rtol=0)
    assert make_decoder("index", 3)(found, indices).shape == x.shape


def test_index_says_what_its_pooling_needs():
    with pytest.raises(UserError, match="needs channels="):
        make_pool("index")
    with pytest.raises(UserError, match="windows tile the map"):
        make_pool("index", ops.MaxPool2d(3, 2), 4)
    with pytest.raises(UserError, match="Name the decoder where the model pools"):
        Up(make_decoder("index", 4))(*Down(he_conv(3, 4, 3))(torch.rand(1, 3, 4, 4)))


@cases
def test_skip_starts_as_a_sum_and_convolves_the_concatenated_maps(channels, factor, size):
    guide, x, switches = pooled(channels, factor, size)
    decoder, large = make_decoder("skip", channels, factor).double(), enlarged(x, factor, size)
    torch.testing.assert_close(decoder(x, switches, guide), large + guide)
    weight = torch.cat([trained_looking(decoder).deep.weight, decoder.lateral.weight], 1)
    expected = F.conv2d(torch.cat([large, guide], 1), weight)
    torch.testing.assert_close(decoder(x, switches, guide), expected)


def level(decoder):
    down = Down(ConvBlock(he_conv(3, 8, 3)), decoder=decoder)
    up = Up(make_decoder(decoder, 8), ConvBlock(he_conv(8, 8, 3)))
    return torch.nn.ModuleList([down, up]).to(memory_format=torch.channels_last)


@pytest.mark.parametrize("decoder", LEARNED)
def test_fusion_changes_no_gradient_and_every_weight_has_one(decoder, conv_route):
    fused, results = trained_looking(level(decoder).double()), []
    image = torch.rand(2, 3, 13, 18).double().contiguous(memory_format=torch.channels_last)
    for layers, on in ((fused, True), (copy.deepcopy(fused), False)):
        with fusion(on):
            y = layers[1](*layers[0](image))
            y.square().sum().backward()
        results.append({name: each.grad for name, each in layers.named_parameters()} | {"y": y})
    torch.testing.assert_close(*results)
    assert all(each.abs().max() > 1e-6 for name, each in results[0].items() if "weight" in name)


@pytest.mark.parametrize("decoder", LEARNED)
def test_autocast_changes_little_and_the_layout_is_kept(decoder):
    pool, up = make_pool(decoder, channels=8), trained_looking(make_decoder(decoder, 8))
    x = torch.randn(2, 8, 75, 98).bfloat16().contiguous(memory_format=torch.channels_last)
    expected = up(*pool(x.float()))
    with torch.autocast("cpu", torch.bfloat16):
        found = up(*pool(x))
    found.sum().backward()
    assert found.stride(1) == expected.stride(1) == 1
    torch.testing.assert_close(found.float(), expected, atol=0.1, rtol=0)


def test_a_comparison_counts_the_bytes_of_indices_and_of_maps(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(costs, "ENOUGH_SECONDS", 0)
    keys = ["decoders=[index,skip]", "seeds=[0]", "trainer.max_steps=1"]
    run_command("compare", [*tiny, *keys, f"run_dir={tmp_path}"])
    rows = json.loads((tmp_path / "comparison.json").read_text())["rows"]
    # A float for each cell that is pooled, and for skip one in each of the eight maps.
    cells = 32 * 48 + 16 * 24 + 8 * 12 + 4 * 6
    assert [row["costs"]["passed_bytes"] for row in rows] == [4 * cells, 8 * 4 * cells]


def test_the_generator_leaves_a_decoder_its_start():
    drawn = []
    for decoder in ("nearest", "subpixel"):
        torch.manual_seed(0)
        model = models.create("generator", decoder=decoder, num_classes=2, size=16, width=0.05)
        drawn.append(model(torch.tensor([0, 1]), torch.rand(2, 2)))
    torch.testing.assert_close(*drawn)
