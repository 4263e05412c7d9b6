"""By default, an exported file gives the classes that `predict` gives."""

import json

import cv2
import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

import unpoolx
from unpoolx import models, ops, registry
from unpoolx.commands.main import run_command
from unpoolx.data import images
from unpoolx.data.formats.bands import Bands
from unpoolx.export import onnx_file, program, resizing

RUN = {"size": [24, 36], "flips": "both"}
SIZES = [(24, 36), (61, 83), (9, 100)]


class Unpooling(nn.Module):
    def __init__(self, num_classes, in_channels=3):
        super().__init__()
        self.first = nn.Conv2d(in_channels, 8, 3, padding=1, bias=False)
        self.last = nn.Conv2d(8, num_classes, 3, padding=1, bias=False)

    def forward(self, image):
        x = self.first(60 * (image - 0.5))
        return self.last(ops.max_unpool(*ops.max_pool2d(x, 2, ceil_mode=True)))


@pytest.fixture
def exported(saved_as, tmp_path, monkeypatch):
    """Writes best.pt with these task arguments, and gives a function of its export."""
    monkeypatch.setitem(registry._PARTS["model"], "unpooling", Unpooling)
    monkeypatch.chdir(tmp_path)

    def export(out, *keys, model=None, **task):
        saved_as(tmp_path / "best.pt", model or models.create("unpooling", num_classes=4), **task)
        run_command("export", ["checkpoint=best.pt", f"out={out}", *keys])
        run = (program if out.endswith(".pt2") else onnx_file).runner((tmp_path / out).read_bytes())
        return lambda batch: torch.cat([*run({"image": batch})]).view(len(batch), -1)

    return export


def photos(size, count=2):
    return torch.randint(256, (count, 3, *size), dtype=torch.uint8)


def agreement(run, batch, given=None, **keys):
    expected = torch.from_numpy(np.stack(unpoolx.predict("best.pt", list(batch), **keys)))
    assert len(expected.unique()) > 2
    found = run(batch / 255 if given is None else given)
    if found.is_floating_point():
        found = found.view(len(batch), -1, expected[0].numel()).argmax(1)
    return (found == expected.flatten(1)).float().mean()


def metadata(path):
    return {each.key: each.value for each in onnx.load(path).metadata_props}


@pytest.mark.parametrize("out", ["a.onnx", "a.pt2"])
def test_the_file_resizes_and_flips(exported, out):
    run = exported(out, **RUN)
    for count, size in enumerate(SIZES, 1):
        assert agreement(run, photos(size, count)) > 0.998
    assert agreement(run, photos(SIZES[1]), flips="horizontal") < 0.9
    assert agreement(run, photos(SIZES[1]), size=None) < 0.9
    probabilities = run(photos(SIZES[1]) / 255).view(2, 4, -1).exp()
    assert probabilities.sum(1).allclose(torch.tensor(1.0), atol=1e-4)


def test_so_does_one_from_bytes_to_classes_of_a_fixed_size(exported):
    run = exported("a.onnx", "end_to_end=true", "size=[61,83]", "batch_size=2", **RUN)
    batch = photos((61, 83))
    assert agreement(run, batch, batch.permute(0, 2, 3, 1).contiguous()) > 0.998
    facts = metadata("a.onnx")
    assert json.loads(facts["resizing"])["in_graph"] and json.loads(facts["flips"]) == "both"


def test_so_does_int8_at_other_sizes_than_it_was_calibrated_on(exported):
    images.to_pil_image(photos((24, 36))[0]).save("a.png")
    run = exported("a.onnx", "int8=true", "input=a.png", **RUN)
    # On noise, eight bits move many switches, and more once resizing has lowered its contrast.
    # A CPU without VNNI also saturates its sums, which lowers both.
    assert agreement(run, photos((31, 47))) > agreement(run, photos((24, 36))) - 0.06 > 0.67


def test_both_can_be_left_to_the_caller(exported, capsys):
    run = exported("a.onnx", "resize=false", "flips=none", "size=[20,30]", "batch_size=2", **RUN)
    assert agreement(run, photos((20, 30)), size=None, flips="none") > 0.998
    assert "trained at 24x36: resize images by bilinear" in capsys.readouterr().out
    assert json.loads(metadata("a.onnx")["resizing"]) == {
        "in_graph": False,
        "image": {"mode": "bilinear", "antialias": True},
        "scores": {"mode": "bilinear", "antialias": False},
    }


def test_gaps_in_other_bands_do_not_spread(exported):
    statistics = {"mean": [50.0, 0.0], "std": [20.0, 2.0]}
    model = models.create("unpooling", num_classes=4, band_statistics=statistics)
    run = exported(
        "a.onnx",
        "size=[50,70]",
        "batch_size=2",
        model=model,
        bands=Bands(2, "float32"),
        size=[24, 36],
    )
    batch = torch.randn(2, 2, 50, 70) * torch.tensor([20, 2]).view(2, 1, 1)
    batch[:, 0] += 50
    batch[:, 1, 10:20, 5:32] = torch.nan
    assert agreement(run, batch, batch) > 0.998


@pytest.mark.parametrize(
    "size", [(1, 1), (16, 24), (24, 36), (36, 54), (48, 72), (301, 7), (5, 999)]
)
def test_bytes_are_resized_as_torch_and_pillow_do(size):
    batch = photos(size, 1)
    found = (resizing.resized(batch / 255, [24, 36], True, False)[0] * 255).round().byte()
    assert (found == images.resized(batch[0], [24, 36])).float().mean() > 0.999
    pillows = np.array(images.to_pil_image(batch[0]).resize((36, 24), Image.Resampling.BILINEAR))
    assert np.abs(found.movedim(0, 2).int().numpy() - pillows).max() <= 2


def test_opencv_takes_a_file_of_fixed_sizes(exported):
    exported("a.onnx", "size=[37,50]", "batch_size=1", **RUN)
    network = cv2.dnn.readNetFromONNX("a.onnx")

    def run(batch):
        network.setInput(batch.numpy())
        return torch.from_numpy(network.forward())

    assert agreement(run, photos((37, 50), 1)) > 0.998


def test_a_model_that_samples_is_exported_only_as_one_pass(exported, lively):
    model = lively("bayesian_segnet", num_classes=4, width=0.06, basic=True)
    with pytest.raises(SystemExit, match=r"dropout masks.* samples=0"):
        exported("a.pt2", model=model)
    run = exported("a.pt2", "samples=0", "size=[32,48]", "batch_size=2", model=model)
    assert agreement(run, photos((32, 48)), samples=0) > 0.99


def test_ncnn_is_not_given_what_it_cannot_run(exported):
    with pytest.raises(SystemExit, match="flips=none"):
        exported("a.onnx", "runtime=ncnn", flips="horizontal")


def test_only_an_unchanged_export_is_replaced(exported, tmp_path, capsys):
    keys, out = ["a.pt2", "size=[8,8]", "batch_size=1"], tmp_path / "a.pt2"
    exported(*keys)
    first = out.read_bytes()
    exported(*keys)
    assert out.read_bytes() != first
    out.write_bytes(edited := out.read_bytes() + b"edited")
    capsys.readouterr()
    with pytest.raises(SystemExit, match="export did not write, or one changed since"):
        exported(*keys)
    assert out.read_bytes() == edited and "Tracing" not in capsys.readouterr().out
