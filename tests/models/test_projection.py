"""Zeiler's projection, against autograd with its rectification, and `unpoolx visualize`."""

import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

from unpoolx.checkpoints import checkpoint
from unpoolx.commands.main import run_command
from unpoolx.errors import UserError
from unpoolx.models import create
from unpoolx.models.projection import Projector


class RectifyBothWays(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.relu()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.relu()


def projected_by_autograd(model, image, stages, place):
    """From the last convolution of stage `stages`, over the whole image."""
    x = start = model.preprocess(image[None]).requires_grad_()
    for level, down in enumerate(model.encoder[:stages]):
        x = F.max_pool2d(x, 2, ceil_mode=True) if level else x
        for layer in down.modules():
            if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
                x = layer(x)
                if isinstance(layer, nn.BatchNorm2d) or model.name == "fcn":
                    x = RectifyBothWays.apply(x)
    return torch.autograd.grad(x[0][place], start, x[0][place])[0][0]


@pytest.mark.parametrize(
    ("name", "arguments", "layer", "field"),
    [
        ("segnet", {}, "conv3_3", 40),
        ("segnet_basic", {}, "conv2_1", 20),
        ("fcn", {"preprocessing": "imagenet"}, "conv2_2", 14),
    ],
)
def test_projection_equals_the_deconvnet_gradient(name, arguments, layer, field):
    model = create(name, width=1 / 8, **arguments).double().eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.uniform_(module.weight, 0.5, 2)
            nn.init.uniform_(module.running_var, 0.5, 2)
    image, projector = torch.rand(3, 61, 75, dtype=torch.float64), Projector(model, layer)
    assert projector.field == field
    maps = projector.activations(image)
    for row, column in [(0, 1), (7, 10), (maps.shape[1] - 1, maps.shape[2] - 1)]:
        place = (int(maps[:, row, column].argmax()), row, column)
        whole = projected_by_autograd(model, image, int(layer[4]), place)
        whole = whole if name == "fcn" else whole.flip(0)
        top, left = row * projector.stride, column * projector.stride

        def cut(picture, top=top, left=left):
            padded = F.pad(picture, [projector.margin, field] * 2)
            return padded[:, top : top + field, left : left + field]

        patch, pattern = projector.project(image, *place)
        assert torch.equal(patch, cut(image))
        torch.testing.assert_close(pattern, cut(whole))
        assert 0 < pattern.abs().sum().item() == pytest.approx(whole.abs().sum().item())


def test_peaks_keep_clear_of_the_padding_where_they_can():
    model = create("fcn", width=1 / 64, preprocessing="bgr")
    for parameter in model.encoder.parameters():
        nn.init.ones_(parameter)
    image = torch.zeros(3, 20, 20)
    image[:, 0, 0], image[:, 10:12, 14:16] = 1, 0.01
    assert Projector(model, "conv1_1").peaks(image)[1].tolist() == [[1, 1]]
    image[:, 0, 0] = 0
    assert Projector(model, "pool1").peaks(image)[1].tolist() == [[5, 7]]
    assert Projector(model, "pool5").peaks(image)[1].tolist() == [[0, 0]] * 8


def test_an_encoder_with_a_learned_pooling_is_refused():
    with pytest.raises(UserError, match="no switches to project"):
        Projector(create("segnet_basic", decoder="index", width=1 / 16), "pool2")


def saved(path, name):
    model = create(name, num_classes=7, width=1 / 16)
    content = {
        "model": {"name": name, "arguments": model.arguments},
        "weights": model.state_dict(),
        "task": {"name": "segmentation", "arguments": {}},
        "data": {"name": "scenes", "arguments": {"size": [32, 48], "val_images": 5}},
    }
    checkpoint.write(path, content)
    return f"checkpoint={path}"


def test_visualize_draws_a_row_for_each_channel(tmp_path, capsys):
    source, out = saved(tmp_path / "a.pt", "segnet"), tmp_path / "new" / "out.png"
    run_command("visualize", [source, f"out={out}", "layer=conv2_2", "channels=3", "top=2"])
    assert "3 channels of conv2_2, searched over 5 images" in capsys.readouterr().out
    three_rows = Image.open(out).size

    (tmp_path / "photos").mkdir()
    for name in ("a.JPG", "b.png"):
        Image.new("RGB", (30, 20), "red").save(tmp_path / "photos" / name)
    (tmp_path / "photos" / "._a.JPG").write_bytes(b"not an image")
    run_command("visualize", [source, f"out={out}", f"input={tmp_path}/photos", "channels=[1]"])
    picture = Image.open(out)
    assert picture.size == (three_rows[0], three_rows[1] - 2 * 74)
    assert (255, 0, 0) in {colour for _, colour in picture.getcolors(1 << 20)}


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("enet", [], "no VGG-style encoder"),
        ("segnet", ["layer=conv1_3"], "Choose from: conv1_1, conv1_2"),
        ("segnet", ["channels=[99]"], "from 0 to 15"),
        ("segnet", ["pretrained=vgg16"], "one of checkpoint=FILE"),
        ("segnet", ["out=a.pt"], r"must name a \.png"),
        ("segnet", ["input=.", "out=in.png"], "one of the input images"),
        ("segnet", ["input=missing.png"], "does not exist"),
    ],
)
def test_visualize_refuses_with_the_fix(name, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (8, 8)).save("in.png")
    with pytest.raises(SystemExit, match=message):
        run_command("visualize", [saved(tmp_path / "a.pt", name), *arguments])
