"""What a researcher does to a model: insert, replace, hook, subclass and summarise."""

import ast
import copy
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torchinfo
import torchsummary
from torch import nn

import unpoolx
from unpoolx import models, ops
from unpoolx.errors import UserError
from unpoolx.fusion import AddShortcut, Residual, Sequential
from unpoolx.ops import torch_internals
from unpoolx.ops.fused.setting import fusion

ROOT = Path(__file__).parents[2]
SMALL = {
    "segnet": {"width": 1 / 16},
    "segnet_basic": {"width": 1 / 16},
    "enet": {"width": 1 / 4},
    "bayesian_segnet": {"width": 1 / 16},
    "deconvnet": {"width": 1 / 32},
    "fcn": {"width": 1 / 32},
    "unet": {"width": 1 / 32},
    "swwae": {"channels": 3, "maps": [[4, 4], [4]]},
    "conv_autoencoder": {"channels": 3},
}
THREE = ["segnet", "segnet_basic", "enet"]


class Counter(nn.Module):
    """It also changes the map, so that its result cannot be dropped unnoticed."""

    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * 1.01


def small(name, **arguments):
    return models.create(name, **SMALL[name] | arguments).double()


def images():
    return torch.rand(2, 3, 33, 40, dtype=torch.float64)


def blocks_of(model):
    return [each for each in model.modules() if isinstance(each, nn.Sequential)]


@pytest.mark.parametrize("place", [0, 1, -1, 99])
@pytest.mark.parametrize("name", THREE)
def test_a_layer_inserted_into_every_block_runs(always_tiles, name, place):
    model, x, counters = small(name), images(), []
    keys, _ = set(model.state_dict()), model(x)  # it has been planned before the edit
    for block in blocks_of(model):
        counters.append(Counter())
        block.insert(min(place, len(block)), counters[-1])
    assert set(model.state_dict()) == keys

    plain = copy.deepcopy(model)
    for calls, training in enumerate([True, False], start=1):
        with torch.set_grad_enabled(training):
            torch.manual_seed(1)
            found = model.train(training)(x)
            with fusion(False):
                torch.manual_seed(1)
                torch.testing.assert_close(found, plain.train(training)(x))
        assert {counter.calls for counter in counters} == {calls}


@pytest.mark.parametrize("name", ["segnet_basic", "enet"])
def test_inserted_layers_are_in_the_export(name):
    model, x = small(name).eval(), images()
    blocks = blocks_of(model)
    for block in blocks:
        block.append(nn.Softsign())
    program = torch.export.export(model, (x,))
    assert sum("abs" in str(node.target) for node in program.graph.nodes) == len(blocks)
    torch.testing.assert_close(program.module()(x), model(x))


@pytest.mark.parametrize("name", ["segnet_basic", "enet"])
@torch.no_grad()
def test_a_forward_written_for_any_class_runs(always_tiles, monkeypatch, name):
    model, x, seen = small(name).eval(), images(), set()
    expected = model(x)
    for kind in {id(type(each)): type(each) for each in model.modules()}.values():
        if kind.__module__.startswith("unpoolx") or kind in (nn.Conv2d, nn.BatchNorm2d):

            def forward(self, *inputs, kind=kind, original=kind.forward):
                seen.add(kind)
                return original(self, *inputs)

            seen.clear()
            with monkeypatch.context() as patch:
                patch.setattr(kind, "forward", forward)
                torch.testing.assert_close(model(x), expected)
            assert kind in seen


def test_what_is_written_in_forward_runs_in_every_monte_carlo_sample():
    model = small("bayesian_segnet")

    class Silent(type(model)):
        def forward(self, image):
            return 0 * super().forward(image)

    model.__class__ = Silent
    assert model.sample(images(), 2).probabilities.unique().tolist() == pytest.approx([1 / 11])


def test_edits_keep_the_names_of_the_other_layers():
    block = Sequential(first=nn.Linear(2, 2), second=nn.Tanh(), third=nn.Linear(2, 2))
    block.insert(0, nn.ReLU())
    del block[2]
    block.append(nn.Sigmoid())
    assert [name for name, _ in block.named_children()] == ["3", "first", "third", "4"]
    assert list(block[1:3].state_dict()) == list(block.state_dict())


@pytest.mark.parametrize("grow", ["append", "extend", "+=", "*=", "insert"])
def test_growing_a_block_after_a_deletion_replaces_no_layer(grow):
    first, third, new = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    block = Sequential(first, nn.GELU(), third)
    del block[1]
    if grow == "+=":
        block += nn.Sequential(new)
    elif grow == "*=":
        block *= 2
    else:
        getattr(block, grow)(*{"append": [new], "extend": [[new]], "insert": [2, new]}[grow])
    assert list(block) == [first, third, *([first, third] if grow == "*=" else [new])]
    assert block.get_submodule("2") is third


def test_a_layer_appended_to_a_residual_ends_the_branch_whatever_its_name():
    block = Residual({"add": AddShortcut()}, shortcut={"1": nn.Identity()})
    del block[1]
    assert block.append(nn.ReLU())(torch.tensor([[[[-1.0]]]])).item() == 0


def test_a_layer_inserted_into_a_residual_joins_the_path_that_it_is_in():
    def made():
        branch = {"first": nn.Identity(), "add": AddShortcut()}
        return Residual(branch, shortcut={"skip": nn.Identity()})

    x = torch.full((1, 1, 1, 1), -2.0)
    results = [made().insert(place, nn.LeakyReLU(0.5))(x).item() for place in range(4)]
    assert results == [-1 - 2, -1 - 2, -2 - 1, -4 / 2]


@pytest.mark.parametrize("name", [*SMALL, "generator", "fcn_basic"])
def test_summaries_count_the_parameters(name, capsys):
    shapes = [(3, 32, 32)]
    if name == "generator":
        model, shapes = models.create(name, num_classes=3, size=16, width=1 / 16), [(3,), (2,)]
    elif name == "fcn_basic":
        model = models.create("segnet_basic", variant="fcn", width=1 / 16)
    else:
        model = models.create(name, **SMALL[name])
    count = sum(each.numel() for each in model.parameters())
    sizes = [(2, *shape) for shape in shapes]
    assert torchinfo.summary(model, sizes, verbose=0, device="cpu").total_params == count
    torchsummary.summary(model, shapes, device="cpu")
    assert f"Total params: {count:,}\n" in capsys.readouterr().out


class GuideItself(models.Decoder):
    """Max unpooling, found again from the guide."""

    needs_guide = True

    def __init__(self, channels, factor):
        super().__init__()

    def forward(self, x, switches, guide):
        assert guide.shape == (*x.shape[:2], *switches.input_size)
        _, indices = F.max_pool2d(guide, self.factor, ceil_mode=True, return_indices=True)
        return F.max_unpool2d(x, indices, self.factor, output_size=guide.shape[2:])


@pytest.fixture
def guided(own_registry):
    unpoolx.register("decoder", "guide_itself")(GuideItself)
    return "guide_itself"


@pytest.mark.parametrize("name", [name for name in SMALL if name != "fcn"])
def test_a_guide_is_the_map_from_before_the_pooling(name, guided):
    results = []
    for decoder in ("switch", guided):
        torch.manual_seed(0)
        results.append(small(name, decoder=decoder)(images()))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", ["fcn", "generator"])
def test_a_guided_decoder_is_refused_where_nothing_was_pooled(name, guided):
    with pytest.raises(UserError, match="guide"):
        models.create(name, decoder=guided, width=1 / 32)


def test_without_one_of_torchs_private_names_the_layers_run_plainly(monkeypatch):
    model, x = small("enet", dropout=0), images()
    expected = model(x)
    monkeypatch.setattr(torch_internals, "_complete", False)
    with torch.profiler.profile() as profile:
        found = model(x)
    assert not any(re.match("unpoolx_(conv|layers)", each.name) for each in profile.events())
    torch.testing.assert_close(found, expected)
    assert ops.max_pool2d(x, 2)[0].equal(F.max_pool2d(x, 2))


def test_no_model_file_imports_a_fused_kernel():
    for file in (ROOT / "models").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "fused" not in ast.unparse(node), file


def test_torchs_private_names_are_in_one_file():
    private = re.compile(r"\btorch(\.\w+)*\._[A-Za-z]|from torch\S* import .*\b_[A-Za-z]")
    files = [file for top in ("unpoolx", "ops", "models") for file in (ROOT / top).rglob("*.py")]
    users = {file.name for file in files if private.search(file.read_text("utf-8"))}
    assert users == {"torch_internals.py"}
