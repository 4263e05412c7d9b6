"""The reconstruction and generation tasks."""

import json
import math
import pickle
from collections import Counter

import pytest
import torch
from sklearn.metrics import accuracy_score, jaccard_score, mean_squared_error

from unpoolx import data, models, tasks
from unpoolx.commands.main import run_command
from unpoolx.errors import UserError
from unpoolx.models.autoencoding import Autoencoded
from unpoolx.models.generator import Generated

SWWAE = {"maps": [[8], [8]]}


def reconstruction(**options):
    return tasks.create("reconstruction", data.create("digits", train_images=50), **options)


def generation(**options):
    return tasks.create("generation", data.create("toy_chairs", size=16, models=2), **options)


def model_for(task, name, **arguments):
    return models.create(name, **task.model_arguments(), **arguments)


def training_batch(task, indices=range(4)):
    return task.collate([task.training_sample(index, 0) for index in indices])


def validation_batch(task, count):
    return task.collate([task.evaluation_sample("val", index) for index in range(count)])


def loss(task, model, batch):
    counts, terms = task.counts(batch), task.losses(model, batch)
    assert counts.keys() == terms.keys()
    return sum(terms[name] / counts[name] for name in terms)


@pytest.mark.parametrize(
    ("make_task", "options", "name", "arguments"),
    [
        (reconstruction, {}, "conv_autoencoder", {"maps": 8, "pool": 2}),
        (reconstruction, {"labels": "all", "intermediate_weight": 0.1}, "swwae", SWWAE),
        (reconstruction, {}, "swwae", {"maps": [[8]], "pooling": "soft"}),
        (generation, {}, "generator", {"width": 0.06}),
        (generation, {}, "generator", {"width": 0.06, "streams": 1, "softmax_mask": True}),
    ],
)
def test_each_model_overfits_a_tiny_batch(make_task, options, name, arguments):
    task = make_task(**options)
    model, batch = model_for(task, name, **arguments), training_batch(task, (0, 1))
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(150):
        optimiser.zero_grad()
        loss(task, model, batch).backward()
        optimiser.step()
    if name == "generator":
        target = batch["image"]
        drawn, mask = model(batch["label"], batch["view"])
        assert (mask - batch["mask"]).square().mean() < 0.15 * batch["mask"].var()
    else:
        target = torch.stack([task.source.split("train").image(i) for i in (0, 1)]) / 255
        drawn = model(target)
    assert (drawn - target).square().mean() < 0.15 * target.var()
    if options.get("labels"):
        assert model.classify(target).argmax(1).tolist() == batch["label"].tolist()


@pytest.mark.parametrize(
    ("options", "counts", "pictures"),
    [
        ({}, {"input": 4}, 1),
        ({"labels": "all", "intermediate_weight": 1}, dict(label=4, input=4, intermediate=4), 2),  # noqa: C408
        ({"labels": 20}, {"label": 4, "input": 8}, 2),
        ({"labels": 20, "input_weight": 0}, {"label": 4}, 1),
    ],
)
def test_each_way_of_using_labels_trains_every_parameter(options, counts, pictures):
    task = pickle.loads(pickle.dumps(reconstruction(**options)))
    model, batch = model_for(task, "swwae", **SWWAE), training_batch(task)
    assert task.counts(batch) == counts
    loss(task, model, batch).backward()
    assert all(parameter.grad.any() for parameter in model.parameters())

    batch = validation_batch(task, 3)
    model.requires_grad_(False)
    assert task.monitor in task.scores(task.metric_state(model, batch))
    drawn = task.pictures(model, batch).values()
    assert [(p.dtype, len(p)) for p in drawn] == [(torch.uint8, 3)] * pictures


def test_only_n_balanced_labels_are_ever_seen():
    def seen(**options):
        batch = training_batch(reconstruction(labels=20, **options), range(50))
        images = (image.numpy().tobytes() for image in batch["image"])
        return list(zip(images, batch["label"].tolist(), strict=True))

    assert Counter(label for _, label in set(seen())) == dict.fromkeys(range(10), 2)
    assert seen(input_weight=0) == seen()
    assert set(seen(label_seed=1)) != set(seen())
    assert "label" not in training_batch(reconstruction())


def test_the_three_losses_by_hand():
    task = reconstruction(labels="all", input_weight=3, intermediate_weight=5)
    batch = {"image": torch.full((2, 1, 2, 2), 255), "label": torch.tensor([0, 1])}
    levels = ((torch.zeros(2, 3), torch.ones(2, 3)), (torch.zeros(2, 7), torch.full((2, 7), 2.0)))
    output = Autoencoded(torch.full((2, 1, 2, 2), 0.5), torch.zeros(2, 10), levels)
    terms = {
        name: float(term) for name, term in task.losses(lambda *_, **__: output, batch).items()
    }
    expected = {"label": 2 * math.log(10), "input": 3 * 2 * 0.25, "intermediate": 5 * 2 * (1 + 4)}
    assert terms == pytest.approx(expected)


@pytest.mark.parametrize(("step", "share"), [(0, 0.25), (2, 0.75), (9, 1)])
def test_the_top_map_has_its_own_factor_and_reconstruction_warms_up(step, share):
    task = reconstruction(labels="all", intermediate_weight=5, top_factor=7, warmup_steps=4)
    batch = task.collate([task.training_sample(0, step)])
    pair = torch.zeros(1, 3), torch.ones(1, 3)
    output = Autoencoded(batch["image"] / 255 + 2, torch.zeros(1, 10), (pair,), pair)
    terms = task.losses(lambda *_, **__: output, batch)
    expected = {"label": math.log(10), "input": share * 4, "intermediate": share * 5 * (1 + 7)}
    assert {name: float(term) for name, term in terms.items()} == pytest.approx(expected)


def test_reconstruction_scores_match_scikit_learn():
    task = reconstruction(labels="all")
    model, batch = (
        model_for(task, "swwae", **SWWAE).requires_grad_(False),
        validation_batch(task, 20),
    )
    images = batch["image"] / 255
    pairs = zip(images.flatten(1), model(images).flatten(1), strict=True)
    errors = torch.tensor([mean_squared_error(*pair) for pair in pairs])
    assert task.scores(task.metric_state(model, batch)) == pytest.approx(
        {
            "images": 20,
            "mse": errors.mean().item(),
            "rmse": errors.sqrt().mean().item(),  # CNTK's: of each image, then averaged
            "error_rate": 1 - accuracy_score(batch["label"], model.classify(images).argmax(1)),
        },
        rel=1e-5,
    )


def test_rmse_has_a_gradient_at_a_blank_image():
    task = reconstruction(input_loss="rmse")
    model = model_for(task, "conv_autoencoder")
    loss(task, model, {"unlabelled": torch.zeros(1, 1, 28, 28, dtype=torch.uint8)}).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_the_generators_losses_by_hand():
    task = generation(image_weight=10, mask_weight=3)
    batch = training_batch(task, [0]) | {
        "image": torch.ones(1, 3, 2, 2),
        "mask": torch.ones(1, 1, 2, 2),
    }
    image, mask = torch.zeros(1, 3, 2, 2), torch.full((1, 1, 2, 2), 0.75)
    logits = torch.cat([1 - mask, mask], 1).log()
    for given, expected in ((None, 4 * 0.25**2 / 2), (logits, -4 * math.log(0.75))):
        output = Generated(image, mask, given)
        terms = task.losses(lambda *_, output=output, **__: output, batch)
        assert [terms["image"], terms["mask"]] == pytest.approx([10 * 12 / 2, 3 * expected])


def test_generation_scores_match_scikit_learn_and_a_neighbouring_view():
    task = generation()
    batch = validation_batch(task, 1)
    image, mask = torch.rand(1, 3, 16, 16), torch.rand(1, 1, 16, 16)
    view = task.source.split("val").views[0]
    neighbour = task.source.load(view._replace(azimuth=view.azimuth - 360 / 31))[:3] / 255
    true_image, true_mask = batch["image"].flatten(), batch["mask"].flatten()
    scores = task.scores(task.metric_state(lambda *_: (image, mask), batch))
    del scores["grid_mse"]
    assert scores == pytest.approx(
        {
            "images": 1,
            "mse": mean_squared_error(true_image, image.flatten()),
            "nearest_view_mse": mean_squared_error(true_image, neighbour.flatten()),
            "mask_mse": mean_squared_error(true_mask, mask.flatten()),
            "mask_iou": jaccard_score(true_mask > 0.5, mask.flatten() > 0.5),
        },
        rel=1e-5,
    )


@pytest.mark.parametrize(
    ("drawn", "true", "expected"),
    [
        ([[1, -1], [-1, 1]], [[0]], 1),
        ([[2, 0], [0, 0]], [[0]], 0.25),  # as zero-fill leaves it
        ([[1, 1, -1, -1]], [[0]], 0),
        ([[1, 0], [0, 1]], [[0, 1], [1, 0]], 0),
    ],
)
def test_the_grids_error_is_a_checkerboard_that_the_truth_lacks(drawn, true, expected):
    task = generation()
    image, truth = (torch.tensor(t).repeat(1, 3, 16, 16)[..., :16, :16] for t in (drawn, true))
    batch = validation_batch(task, 1) | {"image": truth}
    scores = task.scores(task.metric_state(lambda *_: (image, batch["mask"]), batch))
    assert scores["grid_mse"] == pytest.approx(expected, abs=1e-6)


def test_each_part_of_a_transformation_is_drawn_with_its_probability():
    task = generation(ranges={"zoom": 0.3, "hue": 1}, probability=0.25)
    drawn = training_batch(task, [0] * 200)["transform"][:, [3, 7]] != 0
    assert drawn.float().mean(0).tolist() == pytest.approx([0.25, 0.25], abs=0.1)
    assert drawn.all(1).float().mean() < 0.15


def test_transformations_grow_with_the_step_and_only_in_training():
    task = pickle.loads(pickle.dumps(generation(ranges={"shift_x": 0.2}, ramp=0.01)))
    samples = []
    for step in (0, 50, 10_000):
        torch.manual_seed(0)
        samples.append(task.training_sample(0, step))
    start, early, late = samples
    assert late["transform"].nonzero().tolist() == [[1]]
    torch.testing.assert_close(early["transform"], math.tanh(0.5) * late["transform"])
    assert torch.equal(start["image"], task.evaluation_sample("train", 0)["image"])
    assert not torch.equal(start["mask"], late["mask"])


def test_the_generators_pictures():
    task = generation(ranges={"zoom": 0.3, "hue": 1})
    pictures = task.pictures(model_for(task, "generator", width=0.02), validation_batch(task, 3))
    tiles = {name: (p.shape[1] // 66, p.shape[2] // 66) for name, p in pictures.items()}
    assert tiles == {
        "held_out": (5, 3),
        "view_interpolation": (2, 12),
        "class_interpolation": (2, 7),
        "transformations": (2, 7),
    }


@pytest.mark.parametrize(
    ("make_task", "options", "message"),
    [
        (reconstruction, {"labels": 25}, "multiple of 10"),
        (reconstruction, {"labels": 60}, "class 0 has 5"),
        (reconstruction, {"labels": "some"}, "unless it is 'all'"),
        (reconstruction, {"input_weight": 0}, "labels alone"),
        (reconstruction, {"input_weight": -1}, "from 0 to"),
        (reconstruction, {"input_loss": "l1"}, "mse, rmse"),
        (generation, {"ranges": {"zom": 1}}, "Did you mean 'zoom'"),
        (generation, {"ranges": [1]}, "must map names"),
        (generation, {"ramp": "slow"}, r"task\.ramp"),
    ],
)
def test_bad_options_are_explained(make_task, options, message):
    with pytest.raises(UserError, match=message):
        make_task(**options).prepare_training()


@pytest.mark.parametrize(
    "overrides",
    [
        "model=swwae model.maps=[[4],[4]] model.pooling=soft task.labels=10 data.train_images=20 "
        "data.val_images=4 data.test_images=4",
        "model=swwae model.maps=[[4]] data=toy_chairs data.size=12 data.models=2",
        "model=generator model.width=0.02 task.augment=1 data.size=16 data.models=1",
    ],
)
def test_a_checkpoint_scores_again_as_its_run_did(tmp_path, overrides):
    short = ["trainer.max_steps=2", "trainer.batch_size=2", "trainer.workers=0"]
    run_command("train", [*overrides.split(), *short, f"run_dir={tmp_path / 'run'}"])
    run_command(
        "eval", [f"checkpoint={tmp_path / 'run'}", f"out={tmp_path / 'x.json'}", "workers=0"]
    )
    during = json.loads((tmp_path / "run/metrics.json").read_text())["test"]
    after = json.loads((tmp_path / "x.json").read_text())
    assert {name: after[name] for name in during} == pytest.approx(during, abs=1e-5)
