"""Training, scoring and exporting on other images than 8-bit RGB."""

import json

import numpy as np
import onnxruntime
import pytest
import tifffile
import torch

import unpoolx
from unpoolx import registry
from unpoolx.commands.main import run_command
from unpoolx.data import MaskedImages, SegmentationSource
from unpoolx.data.augment import Augmentation, resize
from unpoolx.data.formats.bands import Bands, read_as, shown

BANDS = Bands(4, "uint16")


def scene(seed):
    """The high byte is the same everywhere, and only the last band shows the square."""
    random = np.random.default_rng(seed)
    mask = np.zeros((32, 32), np.uint8)
    top, left = random.integers(0, 18, 2)
    mask[top : top + 14, left : left + 14] = 1
    pixels = random.integers(0x7500, 0x7520, (32, 32, 4), dtype=np.uint16)
    pixels[..., 3] += 60 * mask
    return pixels, mask


class Scenes(MaskedImages):
    def __init__(self, root, seeds):
        self.root, self.seeds = root, seeds

    def __len__(self):
        return len(self.seeds)

    def image(self, index):
        return read_as(f"{self.root}/{self.seeds[index]}.tif", 0, BANDS)

    def mask(self, index):
        return torch.from_numpy(scene(self.seeds[index])[1])


class LowByte(SegmentationSource):
    splits, bands = ("train", "val"), BANDS

    def __init__(self, root):
        self.root, self.class_names = root, ["background", "square"]

    def open_split(self, name):
        return Scenes(self.root, range(12) if name == "train" else range(12, 16))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("low_byte")
    for seed in range(16):
        tifffile.imwrite(root / f"{seed}.tif", scene(seed)[0], photometric="rgb")
    with pytest.MonkeyPatch.context() as patch:
        registry.names("data")
        patch.setitem(registry._PARTS["data"], "low_byte", LowByte)
        yield unpoolx.train(
            model={"name": "segnet_basic", "width": 0.125},
            data={"name": "low_byte", "root": root},
            optim={"name": "adam", "lr": 0.01},
            trainer={"max_steps": 120, "batch_size": 4, "device": "cpu", "workers": 0},
            run_dir=root / "run",
        )


def test_an_object_in_the_low_byte_is_learned(run):
    assert run.scores["miou"] > 0.85
    assert unpoolx.evaluate(run.best, split="val")["miou"] == pytest.approx(run.scores["miou"])
    pixels, mask = scene(99)
    image = torch.from_numpy(pixels / 65535).float().permute(2, 0, 1)
    assert (unpoolx.load(run.best)(image[None]).argmax(1)[0].numpy() == mask).mean() > 0.93


def test_the_checkpoint_holds_the_statistics_of_the_training_split(run):
    saved = torch.load(run.best, weights_only=True)
    values = np.concatenate([scene(seed)[0] for seed in range(12)]) / 65535
    stored = saved["model"]["arguments"]["band_statistics"]
    np.testing.assert_allclose(stored["mean"], values.mean((0, 1)), rtol=1e-6)
    np.testing.assert_allclose(stored["std"], values.std((0, 1)), rtol=1e-3)
    assert saved["data"]["bands"] == {"channels": 4, "dtype": "uint16", "paged": False}


def test_an_int8_export_takes_the_files_own_values(run, tmp_path):
    options = ["end_to_end=true", "int8=true", "size=[32,32]", "batch_size=1"]
    run_command("export", [f"checkpoint={run.best}", f"out={tmp_path / 'a.onnx'}", *options])
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    image = json.loads(session.get_modelmeta().custom_metadata_map["image"])
    assert (image["channels"], image["dtype"], image["divide_by"]) == (4, "uint16", 1)
    pixels, mask = scene(99)
    assert (session.run(None, {"image": pixels[None]})[0][0] == mask).mean() > 0.9


def test_augmentation_keeps_to_the_bands_own_range():
    image = 0.46 + 1e-3 * torch.rand(5, 20, 20)
    levels = torch.full((5, 1, 1), 0.46), torch.full((5, 1, 1), 0.461)
    augment = Augmentation([0.5, 0.6], [16, 16], True, 0.4, 0.2, 0.2, 0.4, padding="black")
    changed, mask = augment(image, torch.zeros(20, 20, dtype=torch.uint8), levels)
    assert torch.equal(changed.isnan(), (mask == 255).expand(5, -1, -1))
    known = changed[~changed.isnan()]
    assert 0.4595 < known.min() < known.max() < 0.462 and len(known.unique()) > 256


def test_no_data_neither_spreads_nor_shows():
    image = torch.full((1, 16, 16), 5.0)
    image[:, :, 8:], image[0, 2, 2] = torch.nan, torch.nan
    small, _ = resize(image, torch.zeros(16, 16, dtype=torch.uint8), [4, 4])
    torch.testing.assert_close(small[0, 0].nan_to_num(-1), torch.tensor([5.0, 5, -1, -1]))
    image[0, 0, 0] = 6
    assert shown(image)[:, 0, [0, 8]].tolist() == [[255, 0]] * 3
