import math

import pytest
import torch

from unpoolx.data.augment import Augmentation
from unpoolx.data.source import VOID


def blocks():
    """An image whose grey level is 20 times its mask's class."""
    mask = torch.randint(1, 12, (5, 6)).repeat_interleave(8, 0).repeat_interleave(8, 1).byte()
    return (mask * 20).expand(3, -1, -1).clone(), mask


def test_image_and_mask_move_together():
    augment = Augmentation(scale=[0.6, 2.0], crop=[36, 44], flip=True, padding="black")
    padded = 0
    for _ in range(30):
        original = blocks()
        image, mask = augment(*original)
        assert image.shape == (3, 36, 44) and mask.shape == (36, 44)
        assert set(mask.unique().tolist()) <= {VOID, *original[1].unique().tolist()}
        assert torch.equal(image[0] == 0, mask == VOID)
        assert (image[0] == mask * 20)[mask != VOID].float().mean() > 0.5  # edges are blended
        padded += bool((mask == VOID).any())
    assert 0 < padded < 30


def test_half_the_samples_are_flipped():
    image, mask = blocks()
    results = [Augmentation(flip=True)(image, mask)[1] for _ in range(200)]
    flipped = sum(torch.equal(result, mask.flip(-1)) for result in results)
    assert 70 < flipped < 130
    assert flipped + sum(torch.equal(result, mask) for result in results) == 200


def test_brightness_spans_its_range_and_spares_the_mask():
    image, mask = torch.full((3, 2, 2), 100, dtype=torch.uint8), torch.ones(2, 2).byte()
    results = [Augmentation(brightness=1.0)(image, mask) for _ in range(200)]
    levels = [int(result[0][0, 0, 0]) for result in results]
    assert 50 <= min(levels) < 55 and 190 < max(levels) <= 200
    assert all(torch.equal(result[1], mask) for result in results)


@pytest.mark.parametrize("floats", [False, True])
@pytest.mark.parametrize(
    ("key", "factor_of"),
    [
        ("brightness", lambda red, green: red / 0.5),
        ("contrast", lambda red, green: (red - green) / 0.2),
        ("saturation", lambda red, green: (red - green) / 0.2),
        ("gamma", lambda red, green: math.log(red, 0.5)),
    ],
)
def test_each_colour_change_spans_its_range(key, factor_of, floats):
    image, levels = torch.tensor([128, 77, 102]).byte().view(3, 1, 1), None
    if floats:
        image, levels = 10 + image / 255, (torch.tensor(10.0), torch.tensor(11.0))
    results = [Augmentation(**{key: 1})(image, image[0].byte(), levels)[0] for _ in range(60)]
    shares = [each - 10 if floats else each / 255 for each in results]
    factors = [factor_of(*each.flatten()[:2].tolist()) for each in shares]
    assert 0.47 < min(factors) < 0.6 and 1.7 < max(factors) < 2.05
