"""Models as other people write them work, or are refused before the first step."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models.segmentation import FCN, lraspp_mobilenet_v3_large

import unpoolx
from unpoolx.commands.main import run_command
from unpoolx.engine.train_step import TrainStep
from unpoolx.errors import UserError
from unpoolx.tasks.rehearsal import require_logits


class Patches(nn.Sequential):
    """It loses what is left over after the last whole patch."""

    def __init__(self, num_classes, side=8):
        super().__init__(nn.Conv2d(3, num_classes * side**2, side, side), nn.PixelShuffle(side))


class Ending(nn.Conv2d):
    def forward(self, image):
        return self.ending(self, super().forward(image))


def ending_in(ending):
    def build(num_classes):
        model = Ending(3, num_classes, 1)
        model.ending = ending
        return model

    return build


class Backbone(nn.Conv2d):
    def forward(self, image):
        return dict.fromkeys(("out", "aux"), super().forward(image))


def torchvisions(num_classes):
    return FCN(Backbone(3, 4, 1), nn.Conv2d(4, num_classes, 1), nn.Conv2d(4, num_classes, 1))


@pytest.fixture
def pairs(squares):
    return [squares(24, 32), squares(24, 32)], [squares(24, 32), squares(21, 35)]


@pytest.mark.parametrize("side", [8, 14])
def test_a_model_that_needs_multiples_is_padded_everywhere(fit, pairs, side):
    run = fit(*pairs, lambda num_classes: Patches(num_classes, side), augment={"scale": [0.5, 2]})
    model, image = unpoolx.load(run.best), pairs[1][1][0]
    assert model.arguments["forward_adapter"] == {"size_multiple": side}
    bare = Patches(2, side)
    bare.load_state_dict(model.state_dict())
    padded = F.pad(image[None] / 255, (0, -35 % side, 0, -21 % side), "replicate")
    expected = bare(padded)[..., :21, :35]
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    nn.init.zeros_(model[0].weight)  # which the copies must not call
    for each in copies:
        torch.testing.assert_close(each(image[None] / 255), expected)
    assert (unpoolx.predict(run.best, image) == expected.argmax(1)[0].numpy()).mean() > 0.99


@pytest.mark.parametrize("build", [Patches, torchvisions])
def test_an_adapted_model_exports_for_any_size(fit, pairs, tmp_path, build):
    run, image = fit(*pairs, build), torch.rand(1, 3, 19, 45)
    run_command("export", [f"checkpoint={run.best}", f"out={tmp_path / 'a.pt2'}"])
    exported = torch.export.load(tmp_path / "a.pt2").module()
    torch.testing.assert_close(exported(image), unpoolx.load(run.best)(image))


def test_torchvisions_heads_are_trained_as_in_its_reference(fit, pairs):
    keys = {"augment": "none", "schedule": "constant", "task": {"class_weights": "none"}}
    optim = {"name": "sgd", "lr": 0.5, "weight_decay": 0}
    run = fit(*pairs, torchvisions, trainer={"max_steps": 1}, optim=optim, **keys)
    torch.manual_seed(0)
    model, (images, masks) = torchvisions(2), map(torch.stack, zip(*pairs[0], strict=True))
    out, aux = (F.cross_entropy(each, masks.long()) for each in model(images / 255).values())
    (out + 0.5 * aux).backward()
    torch.optim.SGD(model.parameters(), 0.5).step()
    torch.testing.assert_close(unpoolx.load(run.best).state_dict(), model.state_dict())
    assert unpoolx.evaluate(run.best, split="val")["miou"] == run.scores["miou"]


def only_24_rows(_, logits):
    assert logits.shape[2] == 24, "24 rows, please"
    return logits


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (lambda _, x: x.softmax(1), "last softmax, sigmoid"),
        (lambda m, x: x if m.training else x.softmax(1), "last softmax, sigmoid"),
        (lambda _, x: F.avg_pool2d(x.sigmoid(), 3, 1, 1), "last softmax, sigmoid"),
        (lambda _, x: {"out": 1 / (1 + (-x).exp())}, "last softmax, sigmoid"),
        (lambda _, x: {"masks": x}, r"not a dict of \['masks'\]"),
        (lambda m, x: x if m.training else (x, x), "not a tuple"),
        (lambda _, x: x[:, :, :24, :32], r"shape \[1, 2, 21, 35\]"),
        (only_24_rows, "21x35, a size that validation has: AssertionError: 24 rows"),
    ],
)
def test_a_model_that_cannot_work_takes_no_step(fit, pairs, monkeypatch, tmp_path, ending, cause):
    monkeypatch.delattr(TrainStep, "__call__")
    with pytest.raises(UserError, match=cause):
        fit(*pairs, ending_in(ending))
    assert not list(tmp_path.rglob("*.yaml"))


def test_a_model_that_only_the_trainers_layout_suits_is_refused(fit, pairs):
    flattening = ending_in(lambda _, x: x.view(-1).view(x.shape))
    with pytest.raises(UserError, match=r"Use \.reshape"):
        fit(*pairs, flattening, trainer={"channels_last": False})


def test_a_model_of_one_size_is_refused_a_zoom_and_trains_at_that_size(fit, pairs):
    keys = {"model": ending_in(only_24_rows), "task": {"size": [24, 24]}}
    with pytest.raises(UserError, match="a size that training has"):
        fit(*pairs, **keys, augment={"scale": [0.9, 1]})
    assert fit(*pairs, **keys).finished


@pytest.mark.parametrize("ending", [lambda _, x: 0.5 + x / 100, lambda _, x: x.log_softmax(1)])
def test_logits_that_look_like_probabilities_train_from_their_own_weights(fit, pairs, ending):
    trained = unpoolx.load(fit(*pairs, ending_in(ending), optim={"lr": 0}).best)
    torch.manual_seed(0)
    assert torch.equal(trained.weight, ending_in(ending)(2).weight)
    assert "forward" not in vars(trained)


@torch.no_grad()
def test_a_deep_models_tiny_logits_are_told_from_its_probabilities():
    model = lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=2).eval()
    images = torch.rand(2, 3, 32, 32)
    assert model(images)["out"].abs().max() < 1
    require_logits(model, lambda: model(images)["out"])
    for squash in (torch.sigmoid, torch.tanh, nn.Softmax(1)):
        with pytest.raises(UserError, match="last softmax"):
            require_logits(model, lambda squash=squash: squash(model(images)["out"]))
