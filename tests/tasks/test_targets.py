"""What reaches BatchNorm and the loss: no flat padding, no empty step, and every class."""

import pytest
import torch

import unpoolx
from unpoolx.data.class_names import sided_classes
from unpoolx.data.source import VOID
from unpoolx.errors import UserError
from unpoolx.tasks.segmentation import Segmentation

NAMES = ("ground", "square", "speck")


@pytest.mark.parametrize("batch_norm", ["recompute", "running"])
@pytest.mark.parametrize("augment", [{}, {"crop": [72, 72], "scale": [0.7, 1], "rotate": 45}])
def test_small_and_large_images_are_learnt_together(fit, squares, augment, batch_norm):
    train, val = [squares(side, side) for side in [18] * 6 + [72] * 2], [squares(), squares(72, 72)]
    trainer = {"max_steps": 50, "batch_norm": batch_norm}
    augment = {"name": "flip"} | augment
    assert fit(train, val, trainer=trainer, augment=augment).scores["miou"] > 0.9


@pytest.mark.parametrize(
    ("name", "augment", "is_black"),
    [
        ("camvid", {"crop": [24, 32]}, True),
        ("crackforest", {"crop": [20, 20]}, True),
        ("drosophila_vnc", {"crop": [20, 20]}, True),
        ("camvid", {"crop": [24, 32], "padding": "mirror"}, False),
        ("camvid", {"crop": [24, 33]}, False),
        ("camvid", {"rotate": 45}, False),
        ("folder", {"crop": [24, 32]}, False),
        ("folder", {"crop": [24, 32], "padding": "black"}, True),
    ],
)
def test_only_the_recorded_recipes_pad_with_black(name, augment, is_black):
    source = unpoolx.data.create("scenes", size=[24, 32])
    source.name = name
    task = Segmentation(source, augment={"scale": [0.5, 0.5]} | augment)
    task.prepare_training()
    image, mask = task.training_sample(0, 0).values()
    assert VOID in mask and image[:, mask == VOID].any() != is_black


def test_a_mask_of_another_size_than_its_image_is_never_cropped_with_it(fit, squares):
    pairs = [(squares(48, 48)[0], squares()[1])]
    with pytest.raises(UserError, match="image 0 is 48x48, but its mask is 24x24"):
        fit(pairs, augment={"crop": [16, 16]})


def test_images_with_no_scored_pixel_are_not_trained_on(fit, squares):
    train, val = [squares() for _ in range(3)], [squares()]
    blank = squares()[0], torch.full((24, 24), VOID, dtype=torch.uint8)
    runs = fit(train, val), fit([blank, train[0], blank, *train[1:]], val)
    torch.testing.assert_close(*(unpoolx.load(run.best).state_dict() for run in runs))
    with pytest.raises(UserError, match="Every pixel of the training masks is void"):
        fit([blank], val, task={"class_weights": "none"})
    with pytest.raises(UserError, match="Every pixel of the validation masks is void"):
        fit(train, [blank])


@pytest.mark.parametrize("loss_mean", ["pixels", "weights", "images"])
def test_a_step_with_no_scored_pixel_moves_nothing(fit, squares, monkeypatch, loss_mean):
    real_sample = Segmentation.training_sample

    def sample(task, index, step):
        own = real_sample(task, index, step)
        return own | {"mask": torch.full_like(own["mask"], VOID)} if step else own

    monkeypatch.setattr(Segmentation, "training_sample", sample)
    pairs, keys = [squares()], {"schedule": "constant", "task": {"loss_mean": loss_mean}}
    runs = (
        fit(pairs, trainer={"max_steps": steps, "batch_norm": "running"}, **keys)
        for steps in (1, 3)
    )
    weights = (unpoolx.load(run.best).state_dict() for run in runs)
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.fixture
def specked(squares):
    """The last mask has one speck, at row 9 and column 7: its mirror image is at column 16."""
    pairs = [squares() for _ in range(3)]
    pairs[-1][1][9, 7] = 2
    return pairs


@pytest.mark.parametrize(
    ("task", "augment", "cause"),
    [
        ({"size": [6, 6]}, {}, r"task.size=\[6, 6\]"),
        ({}, {"scale": [0.25, 0.25]}, "augment.scale"),
        ({"label_stride": 3}, {}, "task.label_stride=3"),
        ({"label_stride": 3}, {"flip": True, "crop": [20, 24]}, "task.label_stride=3"),
        ({"label_stride": 8}, {"crop": [20, 24]}, "task.label_stride=8"),
        ({"crops": "objects", "crop_size": 16}, {}, "task.crops=objects"),
    ],
)
def test_a_class_that_no_target_would_have_is_named(fit, specked, tmp_path, task, augment, cause):
    specked[0][1][:9, :9], names = 1, ("background", *NAMES[1:])
    with pytest.raises(UserError, match=f"{cause}.* no pixel of speck in"):
        fit(specked, names=names, task=task, augment={"name": "none"} | augment)
    assert not list(tmp_path.rglob("*.pt"))


@pytest.mark.parametrize(
    ("task", "augment"),
    [
        ({"size": [12, 12]}, {}),
        ({}, {"scale": [0.25, 1]}),
        ({"label_stride": 8}, {"crop": [20, 24], "flip": True}),
        ({"label_stride": 8}, {"rotate": 30}),
        ({"size": [6, 6], "class_weights": [1, 1, 0]}, {}),
    ],
)
def test_a_class_that_some_target_has_or_that_is_waived_trains(fit, specked, task, augment):
    augment = {"name": "none"} | augment
    assert fit(specked, names=NAMES, task=task, augment=augment).finished


def test_a_first_stage_may_lose_a_class_and_a_resumed_run_may_not_begin_to(fit, specked):
    run = fit(specked, names=NAMES, first_stage={"task": {"size": [6, 6]}})
    with pytest.raises(UserError, match="no pixel of speck"):
        unpoolx.train(resume=run.folder, task={"size": [6, 6]}, trainer={"max_steps": 3})


def test_names_that_differ_only_by_side_are_found():
    sided = ["Left-Lung", "right lung", "KidneyL", "KidneyR", "l_eye", "r_eye", "leftarm"]
    sided += ["rightarm", "rib_L1", "rib_R1", "RHand", "LHand"]
    assert sided_classes(["lane", "rane", "left_turn", "light", "right", *sided]) == sided


def test_left_and_right_stay_on_their_sides(fit, specked):
    names, off = ("ground", "left_lung", "right_lung"), {"flip": False}
    runs = (fit(specked, names=names, augment=on) for on in ({"vertical_flip": True}, off))
    torch.testing.assert_close(*(unpoolx.load(run.best).state_dict() for run in runs))
    with pytest.raises(UserError, match="classes left_lung, right_lung"):
        fit(specked, names=names, task={"flips": "both"})
