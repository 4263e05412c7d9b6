"""The trainer's keys do to a small model what the manual says."""

import json

import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

import unpoolx
from unpoolx.data.source import VOID


@pytest.fixture
def pairs(squares):
    return [squares() for _ in range(6)]


def test_clipping_bounds_the_length_of_a_step(fit, pairs):
    keys = {"schedule": "constant", "trainer": {"max_steps": 1, "clip_grad_norm": 0.01}}
    runs = (fit(pairs, optim={"name": "sgd", "lr": lr, "weight_decay": 0}, **keys) for lr in (0, 2))
    before, after = (parameters_to_vector(unpoolx.load(run.best).parameters()) for run in runs)
    assert (after - before).norm().item() == pytest.approx(0.02, rel=1e-3)


def test_epochs_count_every_accumulated_sample(fit, pairs):
    run = fit(pairs, trainer={"max_epochs": 3, "batch_size": 2, "accumulate": 2})
    assert run.scores["step"] == 5


def test_statistics_are_recomputed_without_dropout(fit, pairs):
    def model(num_classes):
        return nn.Sequential(nn.Dropout(), nn.BatchNorm2d(3), nn.Conv2d(3, num_classes, 1))

    run = fit(pairs, model=model, augment="none", trainer={"batch_size": 6})
    variance = (torch.stack([image for image, _ in pairs]) / 255).var((0, 2, 3))
    torch.testing.assert_close(unpoolx.load(run.best)[1].running_var, variance)


def test_mixed_precision_is_for_training_alone(fit, pairs):
    seen = set()

    def model(num_classes):
        conv = nn.Conv2d(3, num_classes, 1)
        conv.register_forward_hook(
            lambda layer, _, output: seen.add((layer.training, output.dtype))
        )
        return conv

    fit(pairs, model=model, trainer={"precision": "bfloat16"})
    assert seen == {(True, torch.bfloat16), (False, torch.float32)}


def test_best_is_scored_again_when_the_validation_labels_have_changed(fit, pairs, squares):
    val = [squares()]
    run = fit(pairs, val, trainer={"max_steps": 30})
    image, mask = val[0]
    val[0] = image, 1 - mask
    val[0][1][0] = VOID
    unpoolx.train(resume=run.folder, trainer={"max_steps": 31})
    best = json.loads((run.folder / "metrics.json").read_text())["best"]
    assert best["miou"] == unpoolx.evaluate(run.best, split="val")["miou"] < 0.2
    assert run.scores["miou"] > 0.8 and best["step"] == torch.load(run.best)["step"]
