"""Whatever is not stock, or relies on more than close values, gets what torch would give it."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import unpoolx
from unpoolx import fusion
from unpoolx.fusion.indices import switches_of
from unpoolx.models.blocks import ConvBlock, he_conv
from unpoolx.ops.fused import setting, tiles

pytestmark = pytest.mark.usefixtures("always_tiles")

LAYOUTS = [torch.contiguous_format, torch.channels_last]


def block(kernel=3):
    return nn.Sequential(nn.Conv2d(4, 4, kernel, padding=kernel // 2), nn.BatchNorm2d(4), nn.ReLU())


def maps(*size):
    return torch.randn(2, 4, *(size or (10, 12)), dtype=torch.float64)


def assert_as_stock(model, use):
    """`use(model)` gives the same results, and they the same gradients, after `accelerate`."""
    outcomes = []
    for each in model.double(), unpoolx.accelerate(copy.deepcopy(model)):
        torch.manual_seed(1), random.seed(1)
        results = use(each)
        sum(result.square().sum() for result in results).backward()
        outcomes.append([*results, *(parameter.grad for parameter in each.parameters())])
    torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("name", ["0.weight", "0.bias", "1.weight", "1.running_mean"])
def test_a_tensor_that_is_assigned_for_each_call(name, kernel):
    def use(model):
        layer, attribute = model.eval()[int(name[0])], name[2:]
        like, results = getattr(layer, attribute), []
        delattr(layer, attribute)
        for _ in range(3):
            setattr(layer, attribute, torch.randn_like(like))
            results.append(model(maps()))
        return results

    assert_as_stock(block(kernel), use)


def test_a_weight_that_an_earlier_layer_of_the_sequence_assigns():
    class Modulating(nn.Module):
        def __init__(self, conv):
            super().__init__()
            self.target = [conv]
            del conv.weight
            conv.weight = torch.zeros(4, 4, 1, 1)

        def forward(self, x):
            self.target[0].weight = torch.randn(4, 4, 1, 1).double()
            return x

    layers = block(kernel=1)
    model = nn.Sequential(Modulating(layers[0]), *layers)
    assert_as_stock(model, lambda model: [model(maps()) for _ in "12"])
    plain, x = fusion.Sequential(*model), maps()
    torch.testing.assert_close(plain(x), layers(x))


def wrap_around(conv, x, weight, bias):
    return F.conv2d(F.pad(x, (1, 1, 1, 1), mode="circular"), weight, bias)


PATCHES = {
    "instance": lambda model: (model[0], "_conv_forward", wrap_around.__get__(model[0])),
    "class": lambda _: (nn.Conv2d, "_conv_forward", wrap_around),
    "function": lambda _: (F, "relu", lambda x, inplace: x.sigmoid()),
    "call": lambda _: (nn.ReLU, "__call__", lambda _, x: x.sigmoid()),
    "iteration": lambda _: (nn.Sequential, "__iter__", lambda self: iter([self[0]])),
}


@pytest.mark.parametrize("where", PATCHES)
def test_a_patch_that_comes_after_the_first_call(where):
    def use(model):
        before = model(maps())
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(*PATCHES[where](model))
            return before, model(maps())

    assert_as_stock(block(), use)


def test_a_function_mode_sees_torchs_own_calls():
    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            return 2 * result if function is torch.conv2d else result

    def use(model):
        with Doubling():
            return [model.eval()(maps())]

    assert_as_stock(block(), use)


def random_order(self):
    return iter(random.sample(list(nn.Sequential.__iter__(self)), len(self)))


@pytest.mark.parametrize("base", [nn.Sequential, fusion.Sequential])
def test_a_sequence_with_its_own_iteration_is_asked_in_every_call(base):
    layers, x = [block().double() for _ in range(4)], maps()
    shuffled = type("Shuffled", (base,), {"__iter__": random_order})(*layers)
    for model in shuffled, nn.Sequential(shuffled):
        fast = unpoolx.accelerate(copy.deepcopy(model))
        for seed in range(3):
            random.seed(seed)
            expected = nn.Sequential(*random.sample(layers, 4))(x)
            random.seed(seed)
            torch.testing.assert_close(fast(x), expected)


EDITS = {
    "within the windows": lambda indices: indices.data.sub_(indices % 2),
    "into other windows": lambda indices: indices.data.copy_(indices.flip(3)),
    "through NumPy": lambda indices: indices.numpy().__isub__(indices.numpy() % 2),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("edit", EDITS)
def test_indices_that_are_edited_unseen(edit, layout):
    def use(model):
        y, indices = model[0](maps().contiguous(memory_format=layout))
        EDITS[edit](indices)
        return [model[1](y, indices)]

    down = nn.Sequential(*block(), nn.MaxPool2d(2, return_indices=True))
    assert_as_stock(nn.ModuleList([down, nn.MaxUnpool2d(2)]), use)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("size", [(4, 6), (5, 7), (3, 5), (1, 1)])
def test_an_index_becomes_a_switch_only_inside_its_block(size, channels_last):
    height, width = size
    indices = F.max_pool2d(torch.rand(1, 2, *size), 2, ceil_mode=True, return_indices=True)[1]
    for row, column in [(0, 0), (indices.shape[2] - 1, indices.shape[3] - 1)]:
        for index in range(-width - 2, (height + 2) * width):
            edited = indices.clone()
            edited[0, 1, row, column] = index
            inside = (index // width // 2, index % width // 2) == (row, column)
            switches = switches_of(edited, size, channels_last)
            assert (switches is not None) == (inside and index < height * width)
            assert switches is None or torch.equal(switches.to_indices("torch"), edited)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_indices_of_a_map_that_takes_many_chunks(layout):
    x = torch.randn(2, 7, 61, 83).contiguous(memory_format=layout)
    y, indices = unpoolx.accelerate(nn.MaxPool2d(2, return_indices=True, ceil_mode=True))(x)
    assert torch.equal(indices, F.max_pool2d(x, 2, ceil_mode=True, return_indices=True)[1])
    found = unpoolx.accelerate(nn.MaxUnpool2d(2))(y, indices, x.shape)
    assert torch.equal(found, F.max_unpool2d(y, indices, 2, output_size=x.shape))


def clip(x):
    x.data.clamp_(max=0.5)
    return x


class Clipping(nn.Module):
    def forward(self, x):
        return clip(x)


def hooked(first, second, x):
    first.register_forward_hook(lambda _, __, y: clip(y))
    return fusion.run([second], first(x))


CALLERS = {
    "forward": lambda first, second, x: second(clip(first(x))),
    "layer": lambda first, second, x: fusion.run([first, Clipping(), second], x),
    "hook": hooked,
}


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize("make", [lambda: ConvBlock(he_conv(4, 4, 3)), block], ids=["zoo", "stock"])
def test_backward_sees_a_map_that_was_edited_unseen(make, caller):
    model, grads = nn.ModuleList([make(), make()]).double(), []
    x = maps().contiguous(memory_format=torch.channels_last)
    for fused in True, False:
        own = unpoolx.accelerate(copy.deepcopy(model))
        with setting.fusion(fused):
            y = CALLERS[caller](*own, x)
        grads.append(torch.autograd.grad(y.pow(3).sum(), list(own.parameters())))
    torch.testing.assert_close(*grads)


def with_hole(x, side):
    x[1, :, 6 : 6 + side, 9 : 9 + side] = 0
    return x


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kernel", [3, 7])
def test_a_patch_of_zeros_gives_zero(kernel, layout):
    conv = unpoolx.accelerate(nn.Conv2d(4, 4, kernel, padding="same", bias=False))
    x = torch.rand(2, 4, 20, 20).contiguous(memory_format=layout)
    assert not tiles.has_exact_results(with_hole(x, kernel - 1), conv.weight)
    assert (conv(with_hole(x, kernel)) == 0).sum() == 4


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("kernel", [3, 7])
@torch.no_grad()
def test_a_filter_of_ones_counts_exactly(kernel, folded):
    conv = nn.Conv2d(4, 4, kernel, padding="same", bias=False)
    nn.init.ones_(conv.weight)
    model = nn.Sequential(conv, nn.BatchNorm2d(4, eps=1e-20).eval() if folded else nn.Identity())
    known = (torch.rand(2, 4, 20, 20) < 0.9).float()
    counts = F.conv2d(known, conv.weight, padding="same").round()
    assert torch.equal(unpoolx.accelerate(model)(known), counts)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("kernel", [3, 7])
@torch.no_grad()
def test_missing_data_spreads_no_further_than_the_kernel(kernel, value):
    stock, x = nn.Sequential(block(kernel)[0], nn.ReLU()), torch.rand(2, 4, 20, 20)
    x[1, 2, 9, 9] = value
    found = unpoolx.accelerate(copy.deepcopy(stock))(x)
    torch.testing.assert_close(found, stock(x), equal_nan=True)
