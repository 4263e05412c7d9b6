"""Values such as -9999, which no tag marks as no data."""

import numpy as np
import pytest
import torch

import unpoolx
from unpoolx import models
from unpoolx.commands.main import run_command
from unpoolx.data.source import VOID
from unpoolx.data.statistics import band_statistics
from unpoolx.errors import UserError


class Split(list):
    def image(self, index):
        return self[index][0]

    def mask(self, index):
        return self[index][1]


@pytest.fixture
def margins(squares):
    def draw(fills, label=VOID, width=4):
        """A pair for each fill, which its first band has in the first columns, and one without."""
        pairs = Split((image.float(), mask) for image, mask in (squares() for _ in [*fills, 0]))
        for (image, mask), fill in zip(pairs, fills, strict=False):
            image[0, :, :width], mask[:, :width] = fill, label
        return pairs

    return draw


def test_statistics_leave_out_no_data_and_survive_a_constant_band():
    image = torch.tensor([[[1, 3, torch.nan]], [[7, 7, 7]], [[torch.nan] * 3]])
    found = band_statistics(Split([(image, torch.zeros(1, 3).byte())]))
    assert (found["mean"], found["std"], found["fills"]) == ([2, 7, 0], [1, 7, 1], [[]] * 3)


@pytest.mark.parametrize("width", [1, 4, 18])
@pytest.mark.parametrize(
    "fills", [[-9999] * 3, [-3.4e38], [65535], [-32768, 32767], [-9999, -32768, -99999, 1e20]]
)
def test_fills_are_left_out_of_their_band(margins, fills, width):
    split = margins(fills, width=width)
    found = band_statistics(split)
    assert found["fills"][0] == pytest.approx(sorted(set(fills))) and found["fills"][1] == []
    clear = [image[0, :, width + 1 :] for image, _ in split[:-1]] + [split[-1][0][0]]
    clear = torch.cat([each.flatten() for each in clear]).numpy()
    assert (found["mean"][0], found["std"][0]) == pytest.approx((clear.mean(), clear.std()))
    low, high = found["bounds"][0]
    assert -300 < low < clear.min() < clear.max() < high < 600
    assert found["mean"][0] in found["stand_ins"][0]


def test_blends_beside_a_fill_and_a_single_pixel_are_left_out(margins):
    split = margins([-9999] * 2)
    for image, _ in split[:2]:
        image[0, :, 4] = -9999 * torch.rand(24)
    large = 150 + 8 * torch.randn(3, 700, 700)
    large[2, 123, 456] = 3e38
    split.append((large, torch.zeros(700, 700).byte()))
    assert max(band_statistics(split)["std"]) < 10


@pytest.mark.parametrize(
    "band",
    [
        lambda mask: (3 * torch.randn(mask.shape)).exp() * mask,  # heavy tails over zeros
        lambda mask: 65535.0 * mask,
        lambda mask: (150 + 80 * torch.randn(mask.shape)).clamp(0, 255),  # clipped at both ends
    ],
)
def test_other_values_pass_unchanged(squares, band):
    masks = [squares(96, 96)[1] for _ in range(4)]
    images = torch.stack([band(mask)[None] for mask in masks])
    found = band_statistics(Split(zip(images, masks, strict=True)))
    assert found["std"] == [pytest.approx(images.std().item(), rel=1e-3)]
    assert found["bounds"][0][0] < images.min() < images.max() < found["bounds"][0][1]


def test_far_values_that_mark_different_classes_stay_apart(margins):
    split = Split(margins([5000], label=2) + margins([9000], label=3))
    assert band_statistics(split)["bounds"][0][1] > 5000


@pytest.mark.parametrize(("fill", "label"), [(-9999, VOID), (-3.4e38, 0), (65535, 0), (65535, 1)])
def test_the_squares_are_learnt_beside_a_fill(fit, margins, fill, label, capsys):
    train, val = ([(x[:1], y) for x, y in margins([fill] * n, label)] for n in (5, 1))
    run = fit(train, val, trainer={"max_steps": 60})
    assert run.scores["miou"] > 0.9 and f"{fill:g}" in capsys.readouterr().out
    (image, mask), scored = val[0], val[0][1] != VOID
    assert (unpoolx.predict(run.best, image) == mask.numpy())[scored].mean() > 0.95


def test_a_rotation_blends_no_fill_into_its_neighbours(fit, margins):
    darkest = []

    def watching(num_classes):
        conv = torch.nn.Conv2d(3, num_classes, 1)
        conv.register_forward_pre_hook(
            lambda _, x: darkest.append(x[0].min()) if conv.training else None
        )
        return torch.nn.Sequential(conv)

    augment = {"name": "none", "rotate": 45}
    fit(margins([-9999] * 4), model=watching, augment=augment, trainer={"max_steps": 10})
    assert min(darkest) > -0.25  # three standard deviations below the mean


def test_an_export_takes_the_fill_as_the_model_does(fit, margins, tmp_path):
    pairs = margins([-9999])
    run, file = fit(pairs), tmp_path / "a.pt2"
    run_command("export", [f"checkpoint={run.best}", f"out={file}", "size=[24,24]", "batch_size=1"])
    image = pairs[0][0][None]
    expected = unpoolx.load(run.best)(image.where(image > 0, np.nan))
    torch.testing.assert_close(torch.export.load(file).module()(image), expected)


def test_a_resumed_run_keeps_its_statistics(fit, margins, monkeypatch):
    pairs = margins([-9999])
    whole = fit(pairs)
    halted = fit(pairs, trainer={"max_minutes": 1e-9})
    monkeypatch.delattr("unpoolx.tasks.segmentation.band_statistics")
    unpoolx.train(resume=halted.folder, trainer={"max_minutes": None})
    weights = (unpoolx.load(run.folder / "last.pt").state_dict() for run in (whole, halted))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_bounds_must_fit_the_bands():
    statistics = {"mean": [0], "std": [1], "bounds": [[-1, 1], [-1, 1]], "stand_ins": [[0, 0]]}
    with pytest.raises(UserError, match="two numbers a band"):
        models.create("enet", band_statistics=statistics)


def test_a_trace_replaces_fills_as_the_model_does():
    statistics = {"mean": [0], "std": [1], "bounds": [[-9, 9]], "stand_ins": [[-2, 2]]}
    model = models.create("segnet_basic", width=1 / 16, band_statistics=statistics).eval()
    image = torch.randn(1, 1, 16, 16)
    image[..., :4] = -9999
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(image), model(image))
