"""Validation's memory does not grow with the images."""

import pytest
import torch

from unpoolx import data, models, tasks
from unpoolx.engine import evaluation
from unpoolx.engine.distributed import DistributedContext
from unpoolx.engine.evaluation import Evaluator
from unpoolx.prediction.inference import Predictor
from unpoolx.tasks import confusion
from unpoolx.tasks.tiles import Tiling


def evaluator(image_size, batch_size=4, **options):
    source = data.create("scenes", size=image_size, val_images=4)
    task = tasks.create("segmentation", source, **options)
    return Evaluator(task, DistributedContext(torch.device("cpu")), batch_size, 0, True)


@pytest.fixture
def model():
    """With `seen`, the shapes of its inputs."""
    model = models.create("segnet_basic", width=1 / 8, num_classes=7)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    model(torch.rand(2, 3, 32, 32))  # statistics that leave more than one class in the output
    model.seen = []
    model.register_forward_pre_hook(lambda _, inputs: model.seen.append(inputs[0].shape))
    return model.eval()


@pytest.mark.parametrize("size", [None, [50, 60], [34, 1400]])
def test_large_images_are_scored_as_predict_segments_them(model, size, monkeypatch):
    monkeypatch.setattr(confusion, "PIXELS_AT_ONCE", 1000)
    scorer = evaluator([32, 1500], tile=128, size=size)
    scores = scorer.score(model, "val")
    scorer.pictures(model, "val")
    strips = [shape for shape in model.seen if shape[3] > 600]  # which measure the model, once
    assert len(strips) <= 4 and max(shape[0] for shape in model.seen) == 1

    split, predictor = scorer.task.source.split("val"), Predictor(model, Tiling(128, 16), size)
    predicted = torch.cat([predictor.segment(split.image(k)) for k in range(4)])
    truth = torch.stack([split.mask(k) for k in range(4)])
    assert len(predicted.unique()) > 1
    right = (predicted == truth).sum() / (truth < 7).sum()
    assert scores["global_accuracy"] == pytest.approx(right.item(), abs=1e-4)


def test_a_batch_is_cut_to_the_pixels_of_a_tile(model):
    whole = evaluator([64, 96]).score(model, "val")
    cut = evaluator([64, 96], tile=128).score(model, "val")
    assert [shape[0] for shape in model.seen] == [4, 2, 2]
    assert cut["miou"] == pytest.approx(whole["miou"], abs=1e-4)


def test_large_samples_are_loaded_singly(model, monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_BATCH_BYTES", 1000)
    assert evaluator([64, 96]).score(model, "val")["images"] == 4
    assert [shape[0] for shape in model.seen] == [1] * 4


@pytest.mark.parametrize("size", [None, [32, 48]])
def test_pictures_are_made_singly_and_at_a_bounded_size(model, size):
    scorer = evaluator([64, 96], batch_size=1, size=size, tile=128)
    large = torch.zeros(3, 2000, 3000, dtype=torch.uint8)
    split = scorer.task.source.split("val")
    split.image, split.mask = lambda _: large, lambda _: large[0]
    assert all(max(part.shape) <= 512 for part in scorer.showcase("val", 4).values())
    (picture,) = scorer.pictures(model, "val").values()
    assert [shape[0] for shape in model.seen] == [1] * 4
    assert max(picture.shape) <= 4 * 516
