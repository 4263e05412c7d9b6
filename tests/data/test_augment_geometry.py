"""Rotation, vertical flips and crops that favour the foreground."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from unpoolx.data.augment import Augmentation
from unpoolx.data.source import VOID
from unpoolx.data.windows import rotated, window
from unpoolx.errors import UserError


def pair(height=31, width=44):
    image = torch.randint(256, (3, height, width), dtype=torch.uint8)
    return image, torch.randint(3, (height, width), dtype=torch.uint8) * 7


@pytest.mark.parametrize("degrees", [0, 17, -133, 180])
@pytest.mark.parametrize("floats", [False, True])
def test_rotation_is_scipys(degrees, floats):
    image, mask = pair()
    image = image[:2] * 100.25 if floats else image
    turn = [slice(None)] * 2, (15, 21.5), degrees
    ours, labels = rotated(image, mask, *turn)
    options = {"angle": degrees, "axes": (-1, -2), "reshape": False}
    expected = ndimage.rotate(mask, order=0, mode="grid-constant", cval=VOID, **options)
    assert np.array_equal(labels, expected)
    expected = ndimage.rotate(image.double(), order=1, mode="reflect", **options)
    assert ours.dtype == image.dtype
    assert (ours - torch.tensor(expected)).abs().max() < 0.51
    black, scored = rotated(image, mask, *turn, "black")[0], labels != VOID
    assert torch.equal(black[:, scored], ours[:, scored])
    assert (black.isnan() if floats else black == 0)[:, ~scored].all()


@pytest.mark.parametrize("size", [(1, 1), (5, 3)])
def test_past_its_edges_an_image_is_numpys_symmetric_padding(size):
    (image, mask), edges = pair(*size), [(7, 12), (2, 9)]
    ours, labels = window(image, mask, (-7, -2), (size[0] + 19, size[1] + 11))
    assert np.array_equal(ours, np.pad(image, [(0, 0), *edges], "symmetric"))
    assert np.array_equal(labels, np.pad(mask, edges, constant_values=VOID))


@pytest.mark.parametrize(
    "keys", [{"crop": [96, 96]}, {"crop": [32, 44], "scale": [0.4, 0.5]}, {"rotate": 180}]
)
def test_padding_leaves_the_brightness_and_contrast_as_they_are(keys):
    image, mask = 200 + torch.arange(44).byte().expand(3, 31, 44), pair()[1]
    results = [Augmentation(**keys)(image, mask) for _ in range(8)]
    assert any(VOID in labels for _, labels in results)
    for ours, _ in results:
        assert abs(ours.float().mean() - 221.5) < 3 and 8 < ours.float().std() < 14


@pytest.mark.parametrize("keys", [{"crop": [8, 8]}, {"crop": [8, 8], "rotate": 90}, {"rotate": 45}])
def test_a_crop_holds_a_scored_pixel(keys):
    mask = torch.full((100, 120), VOID, dtype=torch.uint8)
    mask[0, 0], mask[99, 119] = 0, 1
    seen = [Augmentation(**keys)(mask[None], mask)[1].min().item() for _ in range(40)]
    assert set(seen) == {0, 1}


def test_a_crop_is_that_part_of_the_turned_image_and_has_no_empty_corners():
    image, mask = pair(64, 80)
    rows, columns = spans = slice(20, 40), slice(30, 54)
    whole = rotated(image, mask, [slice(None)] * 2, (29.5, 41.5), 40)
    part = rotated(image, mask, spans, (29.5, 41.5), 40)
    torch.testing.assert_close(part[0], whole[0][:, rows, columns], rtol=0, atol=1)
    assert torch.equal(part[1], whole[1][rows, columns]) and VOID not in part[1]


@pytest.mark.parametrize("crop", [None, [24, 24], [40, 100]])
def test_image_and_mask_stay_together(crop):
    mask = torch.randint(2, (4, 5), dtype=torch.uint8).kron(torch.ones(16, 16, dtype=torch.uint8))
    augment = Augmentation(crop=crop, rotate=180, flip=True, vertical_flip=True)
    for _ in range(10):
        image, labels = augment(mask.expand(3, -1, -1) * 255, mask)
        assert list(labels.shape) == (crop or [64, 80]) and set(labels.unique().tolist()) <= {
            0,
            1,
            VOID,
        }
        assert 0 not in labels[image[0] > 192] and 1 not in labels[image[0] < 63]


def test_angles_cover_both_directions_up_to_the_limit():
    mask = torch.zeros(101, 101, dtype=torch.uint8)
    mask[49:52, 94:97] = 1
    places = [
        Augmentation(rotate=30)(mask[None], mask)[1].eq(1).nonzero() - 50.0 for _ in range(60)
    ]
    angles = torch.stack([torch.atan2(*each.mean(0)) for each in places]).rad2deg()
    assert -31 < angles.min() < -20 and 20 < angles.max() < 31


def test_a_vertical_flip_mirrors_half_of_the_samples():
    (image, mask), flipped = pair(), 0
    for _ in range(100):
        ours, labels = Augmentation(vertical_flip=True)(image, mask)
        axes = [] if torch.equal(labels, mask) else [-2]
        assert torch.equal(ours, image.flip(axes)) and torch.equal(labels, mask.flip(axes))
        flipped += len(axes)
    assert 35 < flipped < 65


@pytest.mark.parametrize("rotate", [0, 180])
@pytest.mark.parametrize("background", [0, 3])
def test_crops_favour_each_rare_class_alike(rotate, background):
    mask = torch.full((100, 120), background, dtype=torch.uint8)
    mask[:, 50:], mask[0, 0], mask[60:70, 30:40] = VOID, 1, 2

    def shares(foreground):
        augment = Augmentation(crop=[8, 8], rotate=rotate, foreground=foreground)
        crops = torch.stack([augment(mask[None], mask)[1] for _ in range(200)])
        return [crops.eq(k).flatten(1).any(1).float().mean().item() for k in (1, 2)]

    always = shares(1)
    assert sum(always) == pytest.approx(1) and min(always) > 0.38
    assert 0.4 < sum(shares(0.5)) < 0.65 and sum(shares(0)) < 0.1


@pytest.mark.parametrize("label", [0, VOID])
def test_a_mask_with_no_foreground_is_cropped_anywhere(label):
    mask = torch.full((20, 20), label, dtype=torch.uint8)
    image = torch.arange(20, dtype=torch.uint8).expand(1, 20, 20)
    augment = Augmentation(crop=[8, 8], foreground=1)
    assert len({int(augment(image, mask)[0][0, 0, 0]) for _ in range(30)}) > 6


def test_a_recipe_without_these_keys_draws_what_it_drew_in_release_0_1():
    image, mask = pair()
    torch.manual_seed(5)
    row, column = (int(torch.randint(side - 8 + 1, ())) for side in mask.shape)
    flips, after = torch.rand(()) < 0.5, torch.rand(())
    torch.manual_seed(5)
    labels = Augmentation(crop=[8, 8], flip=True)(image, mask)[1]
    assert torch.equal(labels, mask[row : row + 8, column : column + 8].flip([1] * int(flips)))
    assert torch.rand(()) == after


@pytest.mark.parametrize(
    "keys",
    [
        {"rotate": -5},
        {"rotate": float("nan")},
        {"foreground": 2, "crop": [8, 8]},
        {"foreground": 1},
        {"padding": "grey"},
    ],
)
def test_mistakes_name_their_key(keys):
    with pytest.raises(UserError, match=f"augment.{next(iter(keys))}"):
        Augmentation(**keys)
