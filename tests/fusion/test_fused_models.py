"""Whole fused models: against the benchmark's stock networks, and ENet's folded inference."""

import copy
import gc
import importlib
import json
import sys
import weakref
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from unpoolx import models
from unpoolx.ops.fused.setting import fusion

pytestmark = pytest.mark.usefixtures("fused_kernels")


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module("benchmark_models")


def step(network, images):
    """The logits, gradients and buffers of a training pass, and then the logits of inference."""
    torch.manual_seed(1)
    logits = network.train()(images)
    grads = torch.autograd.grad(logits.square().mean(), list(network.parameters()))
    buffers = [value for key, value in network.state_dict().items() if "running" in key]
    with torch.no_grad():
        return [logits, *grads, *buffers, network.eval()(images)]


def assert_all_close(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        # SegNet's constants are rounded to float32 when it is made.
        atol = 1e-7 * max(1, theirs.abs().max().item())
        torch.testing.assert_close(ours, theirs, rtol=0, atol=atol)


@pytest.mark.parametrize(
    ("name", "size"), [("enet", (24, 40)), ("segnet_basic", (19, 18)), ("segnet", (17, 18))]
)
def test_the_stock_baselines_are_the_same_networks(script, name, size):
    model, images = models.create(name).double(), torch.rand(2, 3, *size, dtype=torch.float64)
    stock = script.stock_copy(model)
    assert all(type(each).__module__.startswith(("torch", "stock")) for each in stock.modules())
    assert_all_close(step(model, images), step(stock, images))


@pytest.mark.parametrize("options", [{"width": 0.3, "decoder": "zero"}, {"encoder_only": True}])
def test_fused_enet_is_plain_enet_at_odd_sizes(options):
    model, images = models.create("enet", **options).double(), torch.rand(2, 3, 21, 35).double()
    with fusion(False):
        expected = step(copy.deepcopy(model), images)
    assert_all_close(step(model, images), expected)


@pytest.mark.parametrize("size", [(16, 24), (13, 9)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@torch.no_grad()
def test_enet_logits_have_the_layout_of_the_image(size, layout):
    model, images = models.create("enet", width=0.25).eval(), torch.rand(1, 3, *size)
    logits = model(images.contiguous(memory_format=layout))
    assert logits.is_contiguous(memory_format=layout)
    with fusion(False):
        torch.testing.assert_close(logits, model(images))


def test_enet_repeats_bit_for_bit():
    model, images = models.create("enet"), torch.rand(2, 3, 96, 128)
    first, second = (step(copy.deepcopy(model), images) for _ in range(2))
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize("name", ["enet", "segnet_basic", "segnet"])
def test_under_half_the_bytes_are_kept_for_backward(script, name):
    assert script.memory(script.Case(name, "memory", 1, (64, 64)))["share"] < 0.5


@pytest.mark.parametrize("name", ["enet", "segnet"])
def test_checkpointing_gives_the_same_gradients(name):
    model, images = models.create(name, width=0.1), torch.rand(2, 3, 32, 32)

    def grads(forward):
        torch.manual_seed(1)
        return torch.autograd.grad(forward(images).square().mean(), list(model.parameters()))

    checkpointed = grads(lambda x: checkpoint(model, x, use_reentrant=False))
    assert all(map(torch.equal, checkpointed, grads(model)))


WRAPPERS = {
    "compile": lambda stage, x: torch.compile(stage, backend="eager", fullgraph=True)(x),
    "trace": lambda stage, x: torch.jit.trace(stage, x[:1], check_trace=False)(x),
    "export": lambda stage, x: torch.export.export(stage, (x,)).module()(x),
    "vmap": lambda stage, x: torch.func.vmap(stage)(x[:, None])[:, 0],
    "inference mode": lambda stage, x: torch.inference_mode()(stage)(x),
    "autocast": lambda stage, x: torch.autocast("cpu")(stage)(x).float(),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize("wrapper", WRAPPERS)
@torch.no_grad()
def test_a_stage_works_under(request, wrapper):
    if wrapper == "trace":
        request.getfixturevalue("torchscript")
    stage, x = models.create("enet", width=0.25).stage4.eval(), torch.randn(2, 16, 6, 5)
    tolerance = 0.05 if wrapper == "autocast" else 1e-5
    torch.testing.assert_close(WRAPPERS[wrapper](stage, x), stage(x), rtol=0, atol=tolerance)


def swap_in_new_weights(block):
    state = {key: value * 2 for key, value in block.state_dict().items()}
    block.load_state_dict(state, assign=True)


CHANGES = {
    "weight behind autograd's back": lambda block: block.expand.weight.data.mul_(3),
    "running mean": lambda block: block.middle_norm.norm.running_mean.add_(1),
    "new tensors": swap_in_new_weights,
    "eps": lambda block: setattr(block.expand_norm.norm, "eps", 3.0),
    "activation": lambda block: setattr(block.expand_norm, "act", nn.Tanh()),
    "layer": lambda block: setattr(block, "middle", nn.Conv2d(8, 8, 1)),
    "new bias": lambda block: setattr(block.expand, "bias", nn.Parameter(torch.ones(32))),
    "padding": lambda block: setattr(block.middle, "padding_mode", "circular"),
    "batch statistics": lambda block: block.expand_norm.train(),
    "dropout": lambda block: block.expand_norm.dropout.train(),
    "hook": lambda block: block.expand.register_forward_hook(lambda _, __, y: y + 1),
    "forward": lambda block: setattr(block.expand_norm, "forward", lambda x, *_: x),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_folded_inference_is_never_stale(change):
    stage = models.create("enet", width=0.5, dropout=0.9).stage1.eval()
    x = torch.randn(2, 32, 6, 5).contiguous(memory_format=torch.channels_last)
    original = x.clone()

    def run(fused):
        torch.manual_seed(1)
        with fusion(fused):
            return stage(x)

    before = run(True)
    CHANGES[change](stage[2])
    after = run(True)
    assert not torch.allclose(after, before)
    torch.testing.assert_close(after, run(False), rtol=1e-4, atol=1e-4)
    assert torch.equal(x, original)  # the stage works in place, but not on its input


def test_a_model_that_has_run_can_be_freed():
    model = models.create("enet", width=0.25)
    step(model, torch.rand(2, 3, 16, 16))
    parts = [weakref.ref(each) for each in (*model.modules(), *model.parameters())]
    del model
    gc.collect()
    assert not any(each() is not None for each in parts)


def test_the_benchmark_writes_its_rows(script, monkeypatch, tmp_path):
    monkeypatch.setattr(script, "keep_heap_pages", lambda: None)
    out = tmp_path / "models.json"
    for work in ("memory", "training"):
        options = f"--models enet --size 16 16 --turns 1 --seconds 0 --work {work}".split()
        without = ["--without", *script.COMPILED_SIDES, "compiled-bfloat16", "default-allocator"]
        monkeypatch.setattr(sys, "argv", ["benchmark", *options, *without, "--out", str(out)])
        script.main()
    rows = json.loads(out.read_text())["rows"]
    assert list(rows) == ["enet memory", "enet training"]
    sides = {"unpoolx", "unpoolx-bfloat16", "stock", "bfloat16"}
    assert rows["enet training"]["ms an image"].keys() == sides
