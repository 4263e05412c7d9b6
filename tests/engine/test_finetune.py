"""With init=, each class gets the weights of its namesake."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

import unpoolx
from tests.data.mask_folders import build
from unpoolx import UserError, registry
from unpoolx.data.class_names import match_classes
from unpoolx.engine import finetune

KNOWN = ["background", "cat", "dog", "bird"]
IMAGE = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
NARROW = [("enet", {"width": 0.25}), ("segnet_basic", {"width": 0.125}), ("unet", {"width": 0.125})]


@pytest.fixture(autouse=True)
def no_data(monkeypatch):
    registry.names("model")
    monkeypatch.setattr(registry, "_PARTS", {k: dict(v) for k, v in registry._PARTS.items()})
    monkeypatch.setattr(finetune, "leave_out_trained", lambda *_: True)


@torch.no_grad()
def logits_by_name(name, names, **arguments):
    """Those of a model of the known classes, of one that starts from it, and what was said."""
    old, new = (
        unpoolx.models.create(name, num_classes=len(each), **arguments).eval()
        for each in (KNOWN, names)
    )
    for parameter in old.parameters():
        parameter.add_(torch.randn_like(parameter) / 20)
    data = {"name": "none", "arguments": {}, "class_names": KNOWN}
    saved = {"weights": old.state_dict(), "model": {"arguments": old.arguments}, "data": data}
    said = finetune.start_from(new, saved, SimpleNamespace(class_names=names))
    pairs = (KNOWN, old), (names, new)
    return *(dict(zip(each, model(IMAGE)[0], strict=True)) for each, model in pairs), said


@pytest.mark.parametrize(("name", "arguments"), NARROW)
@pytest.mark.parametrize(
    "names",
    [
        ["background", "bird", "cat", "dog"],
        ["dog", "background"],
        ["background", "fox", "bird", "cat"],
        ["fox", "dog", "cat", "bird", "background"],
    ],
)
def test_each_name_keeps_its_logits(name, arguments, names):
    old, new, said = logits_by_name(name, names, **arguments)
    for each in set(names) & set(KNOWN):
        torch.testing.assert_close(new[each], old[each])
    assert ("afresh: fox" in said) == ("fox" in names)
    assert not any(torch.allclose(new.get("fox", IMAGE[0, 0]), each) for each in old.values())


def test_a_few_names_in_common_do_not_keep_another_tasks_classifier():
    old, new, said = logits_by_name("enet", ["cat", "table", "chair"], width=0.25)
    assert "Replaced" in said and not torch.allclose(new["cat"], old["cat"])


def test_training_with_init_matches_by_name(tmp_path):
    def train(name, table, **keys):
        data = {"name": "folder", "root": str(build(tmp_path / name, table=table))}
        trainer = {"max_steps": 1, "batch_size": 2, "workers": 0, "device": "cpu"}
        run_dir = str(tmp_path / f"run_{name}")
        return unpoolx.train(model="linear", data=data, trainer=trainer, run_dir=run_dir, **keys)

    unpoolx.register("model", "linear")(lambda num_classes: nn.Conv2d(3, num_classes, 1))
    first = train("first", "a\nb\nc").best
    second = train("second", "c\na\nb", init=str(first), optim={"lr": 1e-12}).best
    old, new = (unpoolx.load(each)(IMAGE) for each in (first, second))
    torch.testing.assert_close(new, old[:, [2, 0, 1]])


def test_layers_between_classes_move_in_both_directions():
    @unpoolx.register("model", "refined")
    def refined(num_classes):
        scores = nn.Conv2d(3, num_classes, 1), nn.BatchNorm2d(num_classes)
        return nn.Sequential(*scores, nn.Conv2d(num_classes, num_classes, 3, padding=1))

    old, new, _ = logits_by_name("refined", KNOWN[::-1])
    torch.testing.assert_close(new, old)


def test_a_model_whose_classes_cannot_be_moved_is_refused():
    @unpoolx.register("model", "fixed")
    def fixed(num_classes):
        return nn.Conv2d(3, 4, 1)

    with pytest.raises(UserError, match="another order"):
        logits_by_name("fixed", KNOWN[::-1])

    @unpoolx.register("model", "ordinal")
    class Ordinal(nn.Conv2d):
        def __init__(self, num_classes):
            super().__init__(3, num_classes, 1)

        def forward(self, image):
            return super().forward(image).cumsum(1)

    with pytest.raises(UserError, match="another order"):
        logits_by_name("ordinal", KNOWN[::-1])


@pytest.mark.parametrize(
    ("ours", "theirs", "matches"),
    [
        (["Traffic_Light", "_background_"], ["bg", "traffic light"], {0: 1, 1: 0}),
        (["car", "Car"], ["Car", "car"], {0: 1, 1: 0}),
        (["background", "object"], ["road", "crack"], {0: 0, 1: 1}),
        (["background", "cat"], ["background", "dog"], {0: 0}),
        (["class 0", "class 1"], ["a", "b", "c"], {}),
    ],
)
def test_names_match_however_they_are_spelt(ours, theirs, matches):
    assert match_classes(ours, theirs) == matches
