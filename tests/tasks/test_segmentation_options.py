"""What the segmentation task does for ENet's first stage, DeconvNet and Bayesian SegNet."""

import pytest
import torch
import torch.nn.functional as F

from unpoolx import data, models, tasks
from unpoolx.data.source import VOID
from unpoolx.errors import UserError


def make_task(**options):
    source = data.create("scenes", size=[28, 44], train_images=2, val_images=2)
    return tasks.create("segmentation", source, **options)


def validation_batch(task):
    return task.collate([task.evaluation_sample("val", index) for index in range(2)])


def test_label_stride_scores_enets_encoder_at_its_own_size():
    task, coarse = make_task(label_stride=8), []
    model = models.create("enet", width=1 / 4, encoder_only=True, **task.model_arguments())
    model.encoder_classifier.register_forward_hook(lambda _, __, logits: coarse.append(logits))
    batch = validation_batch(task)
    loss = task.losses(model, batch)["cross_entropy"] / task.counts(batch)["cross_entropy"]
    labels = batch["mask"][:, ::8, ::8].long()
    torch.testing.assert_close(loss, F.cross_entropy(coarse[0], labels, ignore_index=VOID))


def test_crops_are_the_training_samples_and_evaluation_keeps_whole_images():
    task = make_task(crops="objects", crop_size=20, augment={"crop": [16, 16]})
    task.source.class_names[0] = "Background"
    task.prepare_training()
    assert task.training_size() == len(task.object_crops) > 2
    for index in range(task.training_size()):
        sample = task.training_sample(index, 0)
        assert sample["image"].shape == (3, 16, 16)
        assert len(set(sample["mask"].unique().tolist()) - {0, VOID}) <= 1
    assert validation_batch(task)["image"].shape == (2, 3, 28, 44)


def test_a_class_that_validation_lacks_cannot_choose_the_checkpoint():
    task = make_task(monitor="dice/road")
    road, masks = task.source.class_names.index("road"), torch.full((2, 28, 44), VOID).byte()
    task.source.split("val").mask = masks.__getitem__
    with pytest.raises(UserError, match="No validation mask has the class road"):
        task.prepare_training()
    masks[1, 5, 5] = road
    task.prepare_training()


@pytest.mark.parametrize("samples", [None, 3, 0])
def test_a_model_that_samples_is_scored_by_its_samples(samples):
    task = make_task(samples=samples)
    arguments = {"width": 1 / 8, "basic": True, "samples": 2} | task.model_arguments()
    model, batch = (
        models.create("bayesian_segnet", **arguments).eval().requires_grad_(False),
        validation_batch(task),
    )
    image = batch["image"] / 255
    scores = model(image) if samples == 0 else model.sample(image, samples or 2).probabilities
    assert torch.equal(task.predict(model, batch)[0], scores.argmax(1))
    assert ("image_prediction_uncertainty" in task.pictures(model, batch)) == (samples != 0)


@pytest.mark.parametrize(
    "options",
    [
        {"label_stride": 0},
        {"crops": "object"},
        {"crop_size": [8, 8]},
        {"samples": -1},
        {"boundary_f1": "no"},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(UserError, match=f"task.{next(iter(options))}"):
        make_task(**options)
