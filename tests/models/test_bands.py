"""Models for other images than 8-bit RGB."""

import copy

import pytest
import torch
from torch import nn
from torchvision.models.vgg import cfgs, make_layers

import unpoolx
from unpoolx.engine.finetune import start_from
from unpoolx.errors import UserError
from unpoolx.models import create
from unpoolx.models.preprocess import ColourResponseNorm

SMALL = {"num_classes": 3, "width": 1 / 16}
MODELS = [
    ("enet", {}),
    ("segnet", {}),
    ("segnet_basic", {}),
    ("segnet_basic", {"variant": "fcn"}),
    ("bayesian_segnet", {"basic": True}),
    ("deconvnet", {"fc_channels": 64}),
    ("fcn", {}),
    ("unet", {}),
]


def statistics(bands):
    return {"mean": [1000.0 * (k + 1) for k in range(bands)], "std": [30.0] * bands}


def measured(photo, bands):
    """What those statistics turn back into `photo`."""
    return (photo - 0.5) * 120 + torch.tensor(statistics(bands)["mean"]).view(-1, 1, 1)


@pytest.mark.parametrize("bands", [1, 4, 20])
@pytest.mark.parametrize(("name", "arguments"), MODELS)
def test_a_model_normalises_and_uses_every_band(name, arguments, bands, monkeypatch):
    monkeypatch.setattr(ColourResponseNorm, "forward", lambda _, image: image)
    model = create(name, band_statistics=statistics(bands), **SMALL | arguments).double().eval()
    plain = create(name, in_channels=bands, **SMALL | arguments).double().eval()
    plain.load_state_dict(model.state_dict())
    photo = torch.rand(1, bands, 32, 40, dtype=torch.double)
    photo[..., :4, :4] = 0.5
    image = measured(photo, bands)
    image[..., :4, :4] = torch.nan
    logits = copy.deepcopy(model)(image=image.requires_grad_())
    torch.testing.assert_close(logits, plain(photo))
    assert torch.autograd.grad(logits.square().sum(), image)[0].abs().sum((0, 2, 3)).all()


def test_grey_and_colour_stand_in_for_each_other_and_nothing_else_does():
    model = create("enet", band_statistics={"mean": [0.3], "std": [0.1]}, **SMALL).double().eval()
    grey = torch.rand(1, 1, 16, 16, dtype=torch.double)
    torch.testing.assert_close(model(grey.expand(-1, 3, -1, -1)), model(grey))
    with pytest.raises(UserError, match="takes N x 4 x H x W"):
        create("enet", band_statistics=statistics(4))(torch.rand(1, 3, 16, 16))
    with pytest.raises(UserError, match="every std above 0"):
        create("enet", band_statistics={"mean": [0.3], "std": [0]})


def test_a_users_model_for_rgb_takes_grey_and_names_what_more_bands_need(own_registry):
    unpoolx.register("model", "mine")(lambda: nn.Sequential(nn.Conv2d(3, 2, 1)))
    model, grey = create("mine", band_statistics=statistics(1)), torch.rand(1, 1, 4, 4)
    expected = model[0](grey.expand(-1, 3, -1, -1))
    torch.testing.assert_close(model(measured(grey, 1)), expected)
    with pytest.raises(UserError, match="in_channels"):
        create("mine", band_statistics=statistics(4))


@pytest.mark.parametrize("preprocessing", ["imagenet", "bgr_centred"])
def test_vggs_first_layer_is_adapted(preprocessing, tmp_path):
    vgg = make_layers([n if n == "M" else n // 16 for n in cfgs["D"]])
    torch.save(vgg.state_dict(), tmp_path / "vgg.pth")
    grey, rgb, infrared = (
        create(
            "segnet",
            pretrained=tmp_path / "vgg.pth",
            preprocessing=preprocessing,
            in_channels=bands,
            **SMALL,
        ).get_parameter("encoder.0.blocks.0.conv.weight")
        for bands in (1, 3, 4)
    )
    torch.testing.assert_close(grey, vgg[0].weight.sum(1, keepdim=True))
    torch.testing.assert_close(infrared.sum(1), rgb.sum(1))
    colours = slice(0, 3) if preprocessing == "imagenet" else slice(1, 4)  # infrared, B, G, R
    torch.testing.assert_close(infrared[:, colours], 0.75 * rgb)


@pytest.mark.parametrize("name", ["enet", "segnet_basic"])
@pytest.mark.parametrize(("before", "after"), [(3, 1), (3, 5), (1, 3), (5, 4)])
def test_init_keeps_the_response_to_grey(name, before, after):
    old, new = (create(name, in_channels=n, **SMALL).double().eval() for n in (before, after))
    saved = {"model": {"arguments": old.arguments}, "weights": old.state_dict(), "trained_on": []}
    assert "adapted" in start_from(new, saved)
    grey = torch.rand(1, 1, 32, 32, dtype=torch.double)
    torch.testing.assert_close(
        new(grey.expand(-1, after, -1, -1)), old(grey.expand(-1, before, -1, -1))
    )


def test_a_brighter_band_stays_brighter_in_segnet_basic():
    model, seen = create("segnet_basic", band_statistics=statistics(1), **SMALL), []
    model.encoder[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model.eval()(measured(torch.linspace(0, 2, 32).expand(1, 1, 16, 32), 1))
    assert (seen[0].diff() > 0).all()
