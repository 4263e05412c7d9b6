import math

import pytest
import torch
import torch.nn.functional as F

from unpoolx import data
from unpoolx.data.source import VOID
from unpoolx.tasks.class_weights import class_weights
from unpoolx.tasks.segmentation import Segmentation


class Masks(list):
    def mask(self, index):
        return torch.tensor(self[index], dtype=torch.uint8)


def test_class_weights_by_hand_with_an_absent_class():
    masks = Masks([[[0, 0, 0, 1]], [[0, 2, 2, VOID]]])
    # Within the images that show them, the classes cover 4/8, 1/4 and 2/4.
    assert class_weights("median_frequency", masks, 4, 1.02).tolist() == [1, 2, 1, 0]
    roots = class_weights("sqrt_median_frequency", masks, 4, 1.02).tolist()
    assert roots == pytest.approx([1, math.sqrt(2), 1, 0])
    expected = [1 / math.log(1.02 + share) for share in (4 / 8, 1 / 8, 2 / 8)]
    assert class_weights("enet", masks, 4, 1.02).tolist() == pytest.approx([*expected, 0])


def test_class_weights_of_real_camvid(real_data):
    split = data.create("camvid", root=str(real_data / "camvid")).split("train")
    median = [0.279, 0.202, 4.787, 0.149, 1, 0.422, 3.847, 1.974, 0.789, 6.375, 8.859]
    enet = [5.79, 4.44, 34.02, 3.45, 15.91, 9.02, 32.01, 32.48, 13.21, 38.39, 44.13]
    for scheme, expected in {"median_frequency": median, "enet": enet}.items():
        assert class_weights(scheme, split, 11, 1.02).tolist() == pytest.approx(expected, abs=6e-3)


@pytest.mark.parametrize("loss_mean", ["pixels", "weights", "images"])
def test_the_loss_is_torchs_under_each_mean(loss_mean):
    weights = [0.5, 1, 2, 3, 4, 5, 6]
    task = Segmentation(data.create("scenes"), class_weights=weights, loss_mean=loss_mean)
    task.prepare_training()
    batch = task.collate([task.training_sample(index, 0) for index in range(2)])
    batch["mask"][:, :20] = VOID
    logits, mask = torch.randn(2, 7, 64, 96), batch["mask"].long()
    each = F.cross_entropy(logits, mask, torch.tensor(weights), ignore_index=VOID, reduction="none")
    expected = {
        "pixels": each[mask != VOID].mean(),
        "weights": F.cross_entropy(logits, mask, torch.tensor(weights), ignore_index=VOID),
        "images": each.sum((1, 2)).mean(),
    }
    loss = task.losses(lambda _: logits, batch)["cross_entropy"]
    torch.testing.assert_close(loss / task.counts(batch)["cross_entropy"], expected[loss_mean])


def test_images_of_different_sizes_batch_with_void():
    task = Segmentation(data.create("scenes"))
    samples = [
        {"image": torch.tensor([grid] * 3).byte(), "mask": torch.tensor(grid).byte()}
        for grid in ([[1], [2]], [[3, 4]])
    ]
    batch = task.collate(samples)
    assert batch["mask"].tolist() == [[[1, VOID], [2, VOID]], [[3, 4], [VOID, VOID]]]
    assert batch["image"][:, 0].tolist() == [[[1, 1], [2, 2]], [[3, 4], [3, 4]]]
