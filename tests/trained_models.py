"""Fixtures of models and checkpoints that behave like trained ones."""

import pytest
import torch
from torch import nn

from unpoolx import models
from unpoolx.checkpoints import checkpoint
from unpoolx.data.formats.bands import Bands
from unpoolx.models.normalise import black_and_white

NAMES = ["sky", "Straße", "road, wet", "$x_1$ <b>"]
COLOURS = [[10, 120, 250], [200, 0, 0], [90, 90, 90], [0, 255, 0]]


@pytest.fixture(scope="session")
def lively():
    """Makes a model in which no weight or statistic is at a start that would hide a mistake."""

    @torch.no_grad()
    def make(name, **arguments):
        torch.manual_seed(0)
        model = models.create(name, **arguments)
        for key, parameter in model.named_parameters():
            spread = 0.2 if parameter.dim() == 1 else parameter[0].numel() ** -0.5
            parameter.add_(spread * torch.randn_like(parameter))
            if key.endswith("classifier.bias"):
                parameter.zero_()  # or one class wins everywhere
        norms = [each for each in model.modules() if isinstance(each, nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum, norm.eps = None, max(norm.eps, 1e-5)
        if norms:
            statistics = arguments.get("band_statistics")
            bands = len(statistics["mean"]) if statistics else model.arguments.get("channels", 3)
            images = torch.rand(4, bands, 64, 64)
            model(torch.lerp(*black_and_white(statistics), images) if statistics else images)
        return model.eval()

    return make


@pytest.fixture(scope="session")
def saved_as():
    """Writes a model as a checkpoint of the four classes above."""

    def write(path, model, data="scenes", data_arguments=None, bands=None, **task):
        about = {"class_names": NAMES, "class_colours": COLOURS}
        about |= {"bands": bands._asdict()} if bands else {}
        content = {
            "model": {"name": model.name, "arguments": model.arguments},
            "weights": checkpoint.plain_weights(model),
            "task": {"name": model.task, "arguments": task},
            "data": {"name": data, "arguments": data_arguments or {}, **about},
        }
        checkpoint.write(path, content)
        return path

    return write


@pytest.fixture(scope="session")
def segnet(lively, saved_as, tmp_path_factory):
    """A checkpoint as release 0.1 wrote them, for 8-bit RGB."""
    model = lively("segnet_basic", num_classes=4, width=0.125)
    return saved_as(tmp_path_factory.mktemp("model") / "best.pt", model)


@pytest.fixture(scope="session")
def trained_on(lively, saved_as, tmp_path_factory):
    """Makes a checkpoint for the bands of these H x W x C pixels, and its classes for them."""

    @torch.no_grad()
    def make(pixels, paged=False):
        values = pixels.astype("float32") / {"uint8": 255, "uint16": 65535}.get(
            pixels.dtype.name, 1
        )
        image = torch.from_numpy(values).permute(2, 0, 1)
        known = image.flatten(1)[:, image.isfinite().all(0).flatten()]
        statistics = {"mean": known.mean(1).tolist(), "std": known.std(1).tolist()}
        model = lively("segnet_basic", num_classes=4, width=0.125, band_statistics=statistics)
        bands = Bands(len(image), pixels.dtype.name, paged)
        path = saved_as(tmp_path_factory.mktemp("model") / "best.pt", model, bands=bands)
        classes = model(image[None]).argmax(1)[0].byte().numpy()
        assert len(set(classes.flat)) > 1
        return path, classes

    return make
