from collections import Counter

import pytest
import torch
from torchvision.ops import box_iou

from unpoolx.data.object_crops import ObjectCrops, propose
from unpoolx.data.source import VOID, MaskedImages
from unpoolx.errors import UserError


class OneMask(MaskedImages):
    """Its image shows each label as a grey level, plus one."""

    def __init__(self, mask):
        self.labels = mask

    def __len__(self):
        return 1

    def image(self, index):
        return (self.labels.clamp(max=9) + 1).expand(3, -1, -1)

    def mask(self, index):
        return self.labels


@pytest.fixture
def split():
    mask = torch.zeros(60, 80, dtype=torch.uint8)
    mask[10:30, 10:20] = 1  # 20 high, so its crop is rows 8 to 32 and columns 3 to 27
    mask[10:30, 22:32] = 1  # another of its class
    mask[10:30, 4:8] = 2
    mask[30, 10:20] = VOID
    mask[40:, 60:] = 1  # in the corner
    mask[50:52, 5:7] = 3  # a speck
    return OneMask(mask)


def test_the_first_stage_centres_one_object_and_clears_the_rest(split):
    image, mask = ObjectCrops(split, "objects", 24, background=0)[0]
    expected = torch.zeros(24, 24, dtype=torch.uint8)
    expected[2:22, 7:17], expected[22, 7:17] = 1, VOID
    assert torch.equal(mask, expected)
    assert torch.equal(image, split.image(0)[:, 8:32, 3:27])


def test_an_object_within_anothers_box_is_not_part_of_it():
    mask = torch.zeros(30, 30, dtype=torch.uint8)
    mask[5:25, 20:25] = mask[20:25, 5:25] = 1
    mask[5:8, 5:8] = 1
    _, crop = ObjectCrops(OneMask(mask), "objects", 24, background=0)[0]
    assert crop.sum() == 100 + 100 - 25


def test_past_the_edge_is_mirrored_and_void(split):
    image, mask = ObjectCrops(split, "objects", 24, background=0)[2]
    assert (mask[2:22, 2:22] == 1).all()
    assert (mask[22:] == VOID).all() and (mask[:, 22:] == VOID).all()
    assert torch.equal(image[:, 22:], image[:, [21, 20]])
    assert not ObjectCrops(split, "objects", 24, 0, padding="black")[2][0][:, 22:].any()


def test_rare_classes_are_repeated_and_specks_left_out(split):
    crops = ObjectCrops(split, "objects", 24, background=0)
    assert Counter(region.label for region in crops.regions) == {1: 3, 2: 3}


def test_without_a_background_every_class_is_an_object_and_keeps_its_label(split):
    crops = ObjectCrops(split, "objects", 24, background=None)
    assert {region.label for region in crops.regions} == {0, 1, 2}
    assert torch.equal(crops[3][1], split.labels[8:32, 3:27])


def test_proposals_vary_overlap_by_half_and_keep_all_labels(split):
    box = torch.tensor([10.0, 10, 20, 30])
    overlaps = box_iou(torch.stack([propose(box) for _ in range(100)]), box[None])
    assert 0.5 <= overlaps.min() < 0.55 and overlaps.max() > 0.75
    crops = ObjectCrops(split, "proposals", 50, background=0)
    image, mask = map(torch.stack, zip(*(crops[0] for _ in range(10)), strict=True))
    assert mask.shape == (10, 50, 50) and (mask == 2).any()
    assert (image[:, 0] == mask + 1).float().mean() > 0.8  # all but edges and void


def test_masks_without_objects_are_refused():
    with pytest.raises(UserError, match=r"task\.crops=null"):
        ObjectCrops(OneMask(torch.zeros(20, 20, dtype=torch.uint8)), "objects", 24, background=0)
