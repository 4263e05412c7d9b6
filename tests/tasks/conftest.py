import pytest
import torch

import unpoolx
from unpoolx import registry
from unpoolx.data import MaskedImages, SegmentationSource
from unpoolx.data.formats.bands import Bands


class Pairs(list, MaskedImages):
    def image(self, index):
        return self[index][0]

    def mask(self, index):
        return self[index][1]


def small_net(num_classes):
    first = torch.nn.Conv2d(3, 8, 3, padding=1), torch.nn.BatchNorm2d(8), torch.nn.ReLU()
    return torch.nn.Sequential(*first, torch.nn.Conv2d(8, num_classes, 1))


@pytest.fixture
def squares():
    def draw(height=24, width=24):
        """Light squares on a darker, noisy ground, as bytes, and their mask."""
        cells = torch.rand(height // 6 + 1, width // 6 + 1) < 0.2
        mask = cells.kron(torch.ones(6, 6)).byte()[:height, :width].clone()
        return (150 + 40 * mask + 8 * torch.randn(3, height, width)).byte(), mask

    return draw


@pytest.fixture
def fit(tmp_path, monkeypatch, squares):
    """Trains a user's model on lists of images with their masks, in a new folder each time."""
    for kind in ("data", "model"):
        registry.names(kind)
    folders = (tmp_path / f"run{number}" for number in range(100))

    def run(train, val=None, model=small_net, names=("ground", "square"), trainer=(), **keys):
        val = val or [(image.to(train[0][0].dtype), mask) for image, mask in [squares()]]

        class Lists(SegmentationSource):
            splits, class_names = ("train", "val"), list(names)
            if train[0][0].is_floating_point():
                bands = Bands(len(train[0][0]), "float32")

            def open_split(self, name):
                return Pairs(train if name == "train" else val)

        monkeypatch.setitem(registry._PARTS["data"], "lists", Lists)
        monkeypatch.setitem(registry._PARTS["model"], "theirs", model)
        trainer = {"max_steps": 2, "device": "cpu", "workers": 0} | dict(trainer)
        keys = {"optim": {"lr": 0.02}, "run_dir": next(folders)} | keys
        return unpoolx.train(model="theirs", data="lists", trainer=trainer, **keys)

    return run
