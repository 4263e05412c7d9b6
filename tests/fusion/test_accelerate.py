"""`unpoolx.accelerate` on networks as people write them, against the same networks left alone."""

import copy
import gc
import io
import weakref
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.fx.experimental.optimization import fuse
from torch.nn.utils import parametrizations, prune

import unpoolx

pytestmark = pytest.mark.usefixtures("always_tiles")

LAYOUTS = [torch.contiguous_format, torch.channels_last]


class ConvNormRelu(nn.Sequential):
    def __init__(self, before, after):
        conv = nn.Conv2d(before, after, 3, padding=1)
        super().__init__(conv, nn.BatchNorm2d(after), nn.ReLU(inplace=True))


class Staged(nn.Module):
    """Stages are sequences, and one pooling layer serves them all."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(
            [nn.Sequential(ConvNormRelu(3, 4), ConvNormRelu(4, 4)), ConvNormRelu(4, 6)]
        )
        self.up = nn.ModuleList([ConvNormRelu(6, 4), nn.Sequential(nn.Conv2d(4, 2, 3, padding=1))])
        self.pool = nn.MaxPool2d(2, 2, return_indices=True)
        self.unpool = nn.MaxUnpool2d(2, 2)

    def forward(self, x):
        sizes: list[list[int]] = []
        where: list[torch.Tensor] = []
        for stage in self.down:
            x = stage(x)
            sizes.append(list(x.shape))
            x, indices = self.pool(x)
            where.append(indices)
        for stage in self.up:
            x = stage(self.unpool(x, where.pop(), output_size=sizes.pop()))
        return x


class Flat(nn.Module):
    """Every layer is an attribute, and the rest are functions."""

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 4, 7, padding=3), nn.BatchNorm2d(4)
        self.conv2, self.bn2 = nn.ConvTranspose2d(4, 2, 3, padding=1), nn.BatchNorm2d(2)

    def forward(self, x):
        large = F.relu(self.bn1(self.conv1(x)), inplace=True)
        x, indices = F.max_pool2d(large, 2, return_indices=True)
        return self.bn2(self.conv2(F.max_unpool2d(x, indices, 2, output_size=large.shape[2:])))


class PoolsInside(nn.Module):
    def __init__(self):
        super().__init__()
        pool = nn.MaxPool2d(2, return_indices=True, ceil_mode=True)
        self.down, self.unpool = nn.Sequential(*ConvNormRelu(3, 5), pool), nn.MaxUnpool2d(2)
        self.up = nn.Conv2d(5, 2, 3, padding=1)

    def forward(self, x):
        y, indices = self.down(x)
        return self.up(self.unpool(y, indices, x.shape[2:])) + indices.double().mean()


class Bottleneck(nn.Module):
    """One slope, shared by all activations, and a sum in place."""

    def __init__(self):
        super().__init__()
        self.act = nn.PReLU()
        self.branch = nn.Sequential(
            *(nn.Conv2d(3, 2, 1, bias=False), nn.BatchNorm2d(2), self.act),
            *(nn.Conv2d(2, 2, 3, padding=2, dilation=2), nn.BatchNorm2d(2), nn.PReLU(2)),
            *(nn.Conv2d(2, 3, 1, bias=False), nn.BatchNorm2d(3), nn.Dropout2d(0.3)),
        )

    def forward(self, x):
        y = self.branch(x)
        y += x
        return self.act(y)


def strangers():
    """Layers that no kernel knows, among some that one does."""
    pruned = prune.l1_unstructured(nn.Conv2d(4, 4, 1), "weight", 3)
    pruned.weight = pruned.weight.detach()  # or it could not be copied
    return nn.Sequential(
        *(nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 4), nn.GELU()),
        *(parametrizations.weight_norm(nn.Conv2d(4, 4, 3)), nn.BatchNorm2d(4, affine=False)),
        *(pruned, nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 4, 3, groups=2, padding=1), nn.ReLU(), nn.Flatten()),
    )


def outcome(model, images):
    torch.manual_seed(1)
    images = images.clone().requires_grad_()
    y = model.train()(images)
    grads = torch.autograd.grad(y.square().mean(), [images, *model.parameters()])
    with torch.inference_mode():
        return y, grads, model.state_dict(), model.eval()(images.detach())


def kernels_run(call):
    with torch.profiler.profile() as profile:
        call()
    return {event.name for event in profile.events() if event.name.startswith("unpoolx")}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("size", [(16, 20), (15, 18)])
@pytest.mark.parametrize("make", [Staged, Flat, PoolsInside, Bottleneck, strangers])
def test_results_gradients_and_statistics_stay_the_same(make, size, layout):
    stock = make().double().to(memory_format=layout)
    images = torch.rand(2, 3, *size).double().contiguous(memory_format=layout)
    fast = copy.deepcopy(stock)
    assert unpoolx.accelerate(fast) is fast
    assert list(fast.state_dict()) == list(stock.state_dict()) and repr(fast) == repr(stock)
    found, expected = outcome(fast, images), outcome(stock, images)
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)
    assert kernels_run(lambda: fast(images)) and not kernels_run(lambda: stock(images))


class Viewing(nn.Module):
    def forward(self, x):
        return x.view(len(x), -1).view(x.shape)


@pytest.mark.parametrize("training", [True, False])
def test_contiguous_maps_stay_contiguous_for_code_that_views_them(training):
    layers = [*ConvNormRelu(3, 4), nn.MaxPool2d(2), nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)]
    models = [nn.Sequential(*layers[:k], Viewing(), *layers[k:]) for k in range(len(layers))]
    for model in models:
        with torch.set_grad_enabled(training):
            y = unpoolx.accelerate(model).train(training)(torch.rand(2, 3, 16, 16))
        assert y.is_contiguous()
    pooled = unpoolx.accelerate(PoolsInside().down)(torch.rand(2, 3, 7, 9))
    assert all(each.is_contiguous() for each in pooled)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_indices_are_torchs_own_and_may_be_changed(ceil_mode, layout):
    pool = unpoolx.accelerate(nn.MaxPool2d(2, return_indices=True, ceil_mode=ceil_mode))
    unpool = unpoolx.accelerate(nn.MaxUnpool2d(2))
    x = torch.randint(3, (2, 3, 5, 7)).float().contiguous(memory_format=layout)
    y, indices = pool(x)
    assert torch.equal(indices, F.max_pool2d(x, 2, ceil_mode=ceil_mode, return_indices=True)[1])
    indices -= indices % 7 % 2
    for size in ((5, 7), (5, 8)) if ceil_mode else ((5, 7), (5, 6)):
        expected = F.max_unpool2d(y, indices, 2, output_size=size)
        assert torch.equal(unpool(y, indices=indices, output_size=size), expected)


def saved_and_loaded(model, _):
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=False)


COPIES = {"deepcopy": lambda model, _: copy.deepcopy(model), "save": saved_and_loaded}
EXPORTS = {
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "trace": lambda model, x: torch.jit.trace(model, x),
    "script": lambda model, _: torch.jit.script(model),
    "fx": lambda model, _: torch.fx.symbolic_trace(model),
    "compile": lambda model, _: torch.compile(model, backend="eager", fullgraph=True),
}


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_is_accelerated_and_has_its_own_weights(how):
    model, x = unpoolx.accelerate(Staged()), torch.rand(2, 3, 16, 16)
    expected, other = model(x), COPIES[how](model, x)
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    assert torch.equal(other(x), expected)
    assert kernels_run(lambda: other(x))


@pytest.mark.filterwarnings("ignore:.*(torch.jit|Converting a tensor|Iterating over)")
@pytest.mark.parametrize("how", EXPORTS)
def test_exports_hold_none_of_our_ops(request, how):
    if how in ("trace", "script"):
        request.getfixturevalue("torchscript")
    stock, x = Staged().eval(), torch.rand(2, 3, 16, 16)
    if how in ("trace", "script", "fx"):  # these refuse torch's own unpooling
        stock = stock.down[0]
    exported = EXPORTS[how](unpoolx.accelerate(copy.deepcopy(stock)), x)
    torch.testing.assert_close(exported(x), stock(x), rtol=1e-4, atol=1e-4)
    assert how == "fx" or not kernels_run(lambda: exported(x))  # fx keeps the layers themselves


def test_hooks_and_later_edits_take_effect():
    model, x, seen = unpoolx.accelerate(Staged()), torch.rand(2, 3, 16, 16), []
    before = model(x)
    for module in model.modules():
        if not isinstance(module, nn.ModuleList):
            with module.register_forward_hook(lambda module, *_: seen.append(module)):
                torch.testing.assert_close(model(x), before, rtol=1e-3, atol=1e-3)
            assert seen[-1] is module
    model.up[1].append(nn.Sigmoid())
    torch.testing.assert_close(unpoolx.accelerate(model)(x), before.sigmoid())
    prune.l1_unstructured(model.up[1][0], "weight", 1.0)
    assert model(x).std((0, 2, 3)).max() < 1e-6


def test_a_network_is_freed_without_the_collector():
    model = unpoolx.accelerate(Staged())
    model(torch.rand(2, 3, 16, 16)).sum().backward()
    parts = [weakref.ref(each) for each in model.parameters()]
    gc.disable()
    try:
        del model
        assert not any(each() is not None for each in parts)
    finally:
        gc.enable()


def test_only_modules_are_taken():
    with pytest.raises(TypeError, match="not OrderedDict"):
        unpoolx.accelerate(Staged().state_dict())


def test_every_layer_keeps_its_class():
    stock = Staged()
    fast = unpoolx.accelerate(unpoolx.accelerate(copy.deepcopy(stock)))
    assert all(type(a) is type(b) for a, b in zip(fast.modules(), stock.modules(), strict=True))


def test_a_network_that_release_0_1_pickled_opens_accelerated():
    stored = torch.load(
        Path(__file__).parents[1] / "fixtures/accelerated_0_1.pt", weights_only=False
    )
    network, x = stored["network"], stored["input"]

    def forward():
        return network.up(network.unpool(*network.down(x)))

    torch.testing.assert_close(forward(), stored["output"])
    assert type(network.down[0]) is nn.Conv2d and kernels_run(forward)


def test_a_replica_runs_on_its_own_weights():
    """DataParallel copies a layer's attributes, and with them what `accelerate` has put there."""
    conv, x = unpoolx.accelerate(nn.Conv2d(3, 4, 3, padding=1)), torch.rand(2, 3, 8, 8)
    replica = conv._replicate_for_data_parallel()
    replica.weight, replica.bias = 2 * conv.weight, 2 * conv.bias
    torch.testing.assert_close(replica(x), 2 * conv(x))


def test_a_layer_that_its_owner_compiled_stays_compiled():
    model, graphs = nn.Sequential(nn.Sequential(nn.Conv2d(3, 4, 1), Viewing())), []
    model[0].compile(backend=lambda graph, _: graphs.append(graph) or graph)
    assert not kernels_run(lambda: unpoolx.accelerate(model)(torch.rand(2, 3, 8, 8)))
    assert graphs


@pytest.mark.filterwarnings("ignore")  # torch.ao.quantization is deprecated
def test_quantisation_aware_training_reaches_every_convolution():
    results, x = [], torch.rand(2, 3, 16, 16)
    stock = nn.Sequential(ConvNormRelu(3, 4), nn.Conv2d(4, 4, 1)).double()
    for model in stock, unpoolx.accelerate(copy.deepcopy(stock)):
        model.qconfig = torch.ao.quantization.get_default_qat_qconfig("x86", version=0)
        results.append((prepared := torch.ao.quantization.prepare_qat(model))(x.double()))
        assert hasattr(prepared[0][0], "weight_fake_quant")
    torch.testing.assert_close(*results)


def test_fx_folds_the_norms():
    stock, x = Staged().down[0].eval(), torch.rand(2, 3, 16, 16)
    fused = fuse(unpoolx.accelerate(copy.deepcopy(stock)))
    called = [fused.get_submodule(n.target) for n in fused.graph.nodes if n.op == "call_module"]
    assert [type(layer) for layer in called] == [nn.Conv2d, nn.ReLU] * 2
    torch.testing.assert_close(fused(x), stock(x))


class Competitive(nn.Module):
    """FastSurfer's block: one slope, no sequence, and each norm's result used twice."""

    def __init__(self, channels):
        super().__init__()
        self.act = nn.PReLU()
        self.convs = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in "12")
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels) for _ in "12")

    def forward(self, x):
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = torch.maximum(norm(conv(self.act(x))), x)
        return x


def by_keywords(unpool, y, indices, skip):
    return unpool(input=y, indices=indices, output_size=skip.shape)


# How published networks unpool, and join the result to the map from before the pooling.
FORMS = {
    "FastSurfer": lambda unpool, y, i, skip: torch.maximum(unpool(y, i), skip),
    "CerebNet": lambda unpool, y, i, skip: torch.stack([unpool(y, i), skip], 4).max(4)[0],
    "QuickNAT": lambda unpool, y, i, skip: torch.cat([skip, unpool(y, i, skip.shape)], 1),
    "IndexNet": lambda unpool, y, i, skip: torch.cat([unpool(y, i), skip], 1),
    "Deep Image Matting": lambda unpool, y, i, _: unpool(y, indices=i),
    "its other port": by_keywords,
}


class SwitchNetwork(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form, self.first = form, nn.Conv2d(3, 7, 5, padding=2)
        self.down, self.bottom = Competitive(7), Competitive(7)
        self.pool = nn.MaxPool2d((2, 2), stride=2, return_indices=True)
        self.unpool = nn.MaxUnpool2d((2, 2), stride=2)
        self.last = nn.Conv2d(14 if form in ("QuickNAT", "IndexNet") else 7, 2, 5, padding=2)

    def forward(self, x):
        skip = self.down.forward(self.first(x))
        y, indices = self.pool(skip)
        return self.last(FORMS[self.form](self.unpool, self.bottom.forward(y), indices, skip))


def assert_same_and_fused(stock, images):
    fast = unpoolx.accelerate(copy.deepcopy(stock))
    torch.testing.assert_close(outcome(fast, images), outcome(stock, images), rtol=1e-8, atol=1e-8)
    with torch.no_grad():
        assert kernels_run(lambda: fast(images)) >= {
            "unpoolx_conv::forward",
            "unpoolx_layers::pack_indices",
            "unpoolx_layers::unpack_indices",
        }


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("form", FORMS)
def test_the_forms_of_published_switch_networks(form, layout):
    images = torch.rand(2, 3, 12, 16).double().contiguous(memory_format=layout)
    assert_same_and_fused(SwitchNetwork(form).double().to(memory_format=layout), images)


def test_monais_quicknat(torchscript):
    from monai.networks import nets  # slow to import

    stock = nets.Quicknat(num_classes=3, num_channels=2, num_filters=6, drop_out=0.2)
    assert_same_and_fused(stock.double(), torch.rand(2, 2, 32, 48).double())
