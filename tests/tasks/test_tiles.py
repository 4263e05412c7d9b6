"""An image in tiles gives what the whole image gives, or is refused."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from unpoolx import models, registry
from unpoolx.errors import UserError
from unpoolx.tasks import receptive_field, tiles
from unpoolx.tasks.receptive_field import Cut, measure
from unpoolx.tasks.tiles import TiledModel, Tiling

TILING = Tiling(128, 16)


class Around(nn.Module):
    """A user's model: `work` between two convolutions. `seen` has the sizes of its inputs."""

    task, name, arguments = "segmentation", "around", {}

    def __init__(self, work):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 4, 1, bias=False)
        self.work, self.seen = work, []

    def forward(self, image):
        self.seen.append(image.shape[2:])
        return self.last(self.work(self.first(image - 0.5)))


def blocks(stride):
    def work(x):
        coarse = F.interpolate(F.max_pool2d(x, stride, ceil_mode=True), scale_factor=stride)
        return x - coarse[..., : x.shape[2], : x.shape[3]] / 2

    return work


def centred_blocks(x):
    """Pads both ends, so where its windows lie depends on the size."""
    extra = -x.shape[3] % 16
    padded = F.pad(x, (extra // 2, extra - extra // 2))
    return blocks(16)(padded).narrow(3, extra // 2, x.shape[3])


def attention(x):
    queries, keys = (each.flatten(2).mT for each in (x, F.avg_pool2d(x, 16, ceil_mode=True)))
    return x - F.scaled_dot_product_attention(20 * queries, keys, keys).mT.view_as(x)


def stretched(x):
    return F.interpolate(F.avg_pool2d(x, 8), x.shape[2:], mode="bilinear")


LOCAL = {
    "near": nn.Identity,
    "dilated": lambda: nn.Conv2d(4, 4, 3, padding=70, dilation=70, bias=False),
    "stride 3": lambda: blocks(3),
    "stride 7": lambda: blocks(7),
    "stride 64": lambda: blocks(64),
    "centred": lambda: centred_blocks,
    "drops nan": lambda: lambda x: F.avg_pool2d(x.nan_to_num().tanh(), (1, 81), 1, (0, 40)),
}
GLOBAL = {
    "mean": lambda: lambda x: x - x.mean((2, 3), keepdim=True),
    "maximum": lambda: lambda x: x - x.amax((2, 3), keepdim=True) / 2,
    "instance norm": lambda: nn.InstanceNorm2d(4),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "batch statistics": lambda: nn.BatchNorm2d(4, track_running_stats=False),
    "attention": lambda: attention,
    "position": lambda: lambda x: x + torch.linspace(-0.3, 0.3, x.shape[3]),
    "stretched": lambda: stretched,
    "stride 13": lambda: blocks(13),
    "far": lambda: nn.Conv2d(4, 4, 3, padding=900, dilation=900, bias=False),
}


def scene(height, width):
    """Its brightness and colour change from place to place, so no part has the whole's."""
    smooth = F.interpolate(torch.rand(1, 3, 3, width // 100), (height, width), mode="bilinear")[0]
    return (200 * smooth + 55 * torch.rand(3, height, width)).byte()


@torch.no_grad()
def agreement(model, image, tiling=TILING):
    whole = model(image[None] / 255).argmax(1)
    assert len(whole.unique()) > 1
    return (TiledModel(model, tiling).segment(image, image.shape[1:]) == whole).float().mean()


@pytest.mark.parametrize("kind", LOCAL)
def test_a_local_model_is_cut_where_that_changes_nothing(kind):
    model, image = Around(LOCAL[kind]()).eval(), scene(45, 1501)
    assert agreement(model, image) > 0.9999
    assert len(TiledModel(model, TILING).tiles(45, 1501)) > 1


@pytest.mark.parametrize("kind", GLOBAL)
def test_any_other_model_sees_all_of_the_image(kind):
    model, image = Around(GLOBAL[kind]()).eval(), scene(45, 1501)
    assert agreement(model, image) > 0.9999
    assert agreement(model, image, Tiling(128, 16, seams=True)) < 0.995
    assert model.seen[-1].numel() <= 128**2


def test_each_axis_is_measured():
    model = Around(lambda x: x - x.mean(2, keepdim=True)).eval()
    assert agreement(model, scene(300, 400)) > 0.9999
    assert model.seen[-1][0] == 300 and model.seen[-1][1] <= 128


@pytest.mark.parametrize("side", [500, 100_001])
def test_the_reach_is_the_hand_worked_one(side):
    model = Around(nn.Conv2d(4, 4, 5, padding=(2, 40), dilation=(1, 20))).eval()
    assert measure(model, -2, side) == Cut(32, 1 + 2)
    assert measure(model, -1, side) == Cut(32, 1 + 40)
    assert max(map(max, model.seen)) <= receptive_field.LONGEST_STRIP


def test_a_gate_that_starts_shut_hides_nothing():
    assert measure(Around(lambda x: x + 0 * x.mean((2, 3), keepdim=True)), -1, 500) is None


def test_a_model_is_measured_again_only_when_its_weights_change():
    model = Around(nn.Identity())
    counts = []
    for change in (0, 0, 1):
        model.last.weight.data += change
        measure(model, -1, 500)
        counts.append(len(model.seen))
    assert counts == [4, 4, 8]


def test_an_image_that_is_too_large_to_be_whole_is_refused(monkeypatch):
    monkeypatch.setattr(tiles, "GROWN_TILE", 256)
    model, image = Around(nn.InstanceNorm2d(4)).eval(), scene(300, 400)
    with pytest.raises(UserError, match=r"300x400 image .* group norm.* tile=347"):
        agreement(model, image)
    assert agreement(model, image, Tiling(347, 16)) == 1


def settled(name, **arguments):
    """With statistics that leave more than one class in the output."""
    model = models.create(name, num_classes=4, **arguments)
    for key, layer in model.named_modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
        if key.endswith("classifier"):
            nn.init.normal_(layer.weight)
            nn.init.zeros_(layer.bias)
    model(torch.rand(2, 3, 64, 64))
    return model.eval()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("enet", {"width": 0.25}),
        ("segnet", {"width": 0.06}),
        ("unet", {"width": 0.06}),
        *(("segnet_basic", {"width": 0.06, "decoder": d}) for d in registry.names("decoder")),
    ],
    ids=str,
)
def test_the_zoos_models_are_tiled_without_seams(name, arguments):
    model, width = settled(name, **arguments), 3001 if name == "enet" else 1001
    assert agreement(model, scene(21, width)) > 0.997  # rounding may flip a switch
    assert len(TiledModel(model, TILING).tiles(21, width)) > 1


@pytest.mark.parametrize("decoder", registry.names("decoder"))
def test_the_grid_is_that_of_the_five_poolings(decoder):
    assert tiles.pooling_grid(models.create("segnet", width=0.06, decoder=decoder)) == 32


def test_samples_are_drawn_for_the_whole_image(monkeypatch):
    model, image = settled("bayesian_segnet", width=0.06, basic=True, samples=2), scene(45, 701)
    whole = model.sample(image[None] / 255).probabilities.argmax(1)
    assert torch.equal(TiledModel(model, TILING).segment(image, [45, 701])[:1], whole.byte())
    monkeypatch.setattr(tiles, "GROWN_TILE", 128)
    with pytest.raises(UserError, match="samples=0"):
        TiledModel(model, TILING).segment(image, [45, 701])
