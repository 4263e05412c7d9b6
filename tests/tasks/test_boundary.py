import itertools
import math
import os

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from unpoolx import data
from unpoolx.comparison.costs import Costs
from unpoolx.comparison.table import LABELS, Row, as_markdown, findings
from unpoolx.data.source import VOID
from unpoolx.tasks import boundary
from unpoolx.tasks.boundary import LowerBound, boundary_f1
from unpoolx.tasks.segmentation import Segmentation


def grid(text):
    return np.array([[cell == "#" for cell in row] for row in text.split()])


def halves(column, right=1):
    """A 360x480 mask, where the tolerance is 4.5 pixels, that changes class at `column`."""
    mask = torch.zeros(360, 480, dtype=torch.uint8)
    mask[:, column:] = right
    return mask


def test_a_boundary_pixel_is_the_corner_of_a_mixed_block():
    region = grid("..... .##.. .##.. ..... ....#")
    expected = grid("###.. #.#.. ###.. ...#. .....")
    assert (boundary.boundary(region) == expected).all()


@pytest.mark.parametrize(("shift", "expected"), [(0, 1), (4, 1), (-4, 1), (5, 0)])
def test_the_tolerance_at_the_papers_size(shift, expected):
    assert boundary_f1(halves(100), halves(100 + shift), 2) == expected


def test_the_tolerance_is_round():
    first = grid("#.... ..... ..... .....")
    assert boundary.count_matches(first, grid("..... ..... ....# ....."), 4.5) == 1
    assert boundary.count_matches(first, grid("..... ..... ..... ....#"), 4.5) == 0


def test_a_pixel_matches_only_once():
    prediction = halves(100)
    prediction[:, 102:] = 0  # two lines, both near the true one: precision 1/2, recall 1
    assert boundary_f1(halves(100), prediction, 2) == pytest.approx(2 / 3)


def test_a_pixel_gives_up_its_nearest_partner_for_one_more_match():
    assert boundary.count_matches(grid("##."), grid(".##"), 1) == 2


def test_a_class_that_is_only_predicted_scores_zero():
    prediction = halves(100)
    prediction[:, 300:] = 2
    assert boundary_f1(halves(100), prediction, 5) == pytest.approx((1 + 2 / 3 + 0) / 3)


def test_void_is_no_class_but_its_edges_count():
    truth = halves(100, right=VOID)
    assert boundary_f1(truth, halves(100), 2) == pytest.approx((1 + 0) / 2)
    assert boundary_f1(truth, halves(480), 2) == 0


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (40, 30)])
def test_no_boundary_gives_no_score(size):
    blank = torch.zeros(size, dtype=torch.uint8)
    assert boundary_f1(blank, blank + 1, 2) is None


def test_masks_of_two_sizes_are_refused():
    with pytest.raises(ValueError, match=r"\(360, 480\) and \(480, 360\)"):
        boundary_f1(halves(9), halves(9).T, 2)


def assigned_f1(truth, prediction, num_classes, tolerance):
    """The definition, with loops and a dense minimum-cost assignment."""
    height, width = truth.shape
    radius = tolerance * math.hypot(height, width)
    corners = list(itertools.product(range(height - 1), range(width - 1)))
    scores = []
    for label in range(num_classes):
        true, predicted = (
            [(y, x) for y, x in corners if 0 < region[y : y + 2, x : x + 2].sum() < 4]
            for region in (truth.numpy() == label, prediction.numpy() == label)
        )
        matches = 0
        if true and predicted:
            distances = cdist(true, predicted)
            chosen = linear_sum_assignment(np.where(distances <= radius, distances, 200 * radius))
            matches = (distances[chosen] <= radius).sum()
        if matches:
            precision, recall = matches / len(predicted), matches / len(true)
            scores.append(2 * precision * recall / (precision + recall))
        elif true or predicted:
            scores.append(0)
    return sum(scores) / len(scores)


@pytest.mark.parametrize(("index", "tolerance"), [(0, 0.0075), (1, 0.03), (2, 0.06), (3, 0.1)])
def test_agrees_with_a_dense_assignment(monkeypatch, index, tolerance):
    monkeypatch.setattr(boundary, "TOLERANCE", tolerance)
    truth = data.create("scenes", size=[36, 48]).split("val").mask(index)
    noise = torch.randint_like(truth, 7)
    prediction = torch.where(torch.rand(truth.shape) < 0.02, noise, truth.roll((2, -3), (0, 1)))
    truth[10:15, 20:30] = VOID
    expected = assigned_f1(truth, prediction, 7, tolerance)
    assert 0 < expected < 1
    assert boundary_f1(truth, prediction, 7) == pytest.approx(expected)


def all_pairs_matching(first, second, radius):
    near = cdist(np.argwhere(first), np.argwhere(second)) <= radius
    return near[linear_sum_assignment(near, maximize=True)].sum()


def wavy_boundaries(seed):
    """Long lines that run side by side about 12 pixels apart, so that matches form long chains."""
    generator = torch.Generator().manual_seed(seed)
    field = F.interpolate(torch.randn(1, 1, 3, 4, generator=generator), (120, 160), mode="bicubic")
    return [
        boundary.boundary((each > 0).numpy()) for each in (field[0, 0], field[0, 0].roll(12, 1))
    ]


@pytest.mark.parametrize("seed", range(12))
def test_a_network_of_sampled_pairs_finds_the_exact_matching(monkeypatch, seed):
    monkeypatch.setattr(boundary, "FIRST_PAIRS", 300)
    monkeypatch.setattr(boundary, "ROUND_PAIRS", 300)
    first, second = wavy_boundaries(seed)
    matches = boundary.count_matches(first, second, 9 + seed / 2)
    assert matches == all_pairs_matching(first, second, 9 + seed / 2)
    assert not isinstance(matches, LowerBound)


@pytest.mark.parametrize("limit", ["MAX_EXACT_PIXELS", "MAX_WORK", "MAX_PAIRS"])
def test_past_a_limit_the_count_is_marked_as_a_bound(monkeypatch, limit):
    first, second = wavy_boundaries(0)
    monkeypatch.setattr(boundary, "FIRST_PAIRS", 1000)
    monkeypatch.setattr(boundary, "MAX_CELLS", first.size // 4)
    monkeypatch.setattr(boundary, limit, 1 + first.sum() + second.sum() if "PAIRS" in limit else 1)
    matches, exact = (
        boundary.count_matches(first, second, 12),
        all_pairs_matching(first, second, 12),
    )
    assert isinstance(matches, LowerBound)
    assert exact / 2 < matches <= exact


def test_a_bound_is_named_in_the_scores_and_their_tables(monkeypatch):
    task = Segmentation(data.create("scenes", size=[120, 160]), boundary_f1=True)
    batch = task.collate([task.evaluation_sample("val", index) for index in range(2)])
    logits = F.one_hot(batch["mask"].roll(3, 2).long().clamp(max=6)).movedim(-1, 1).float()
    exact = task.scores(task.metric_state(lambda _: logits, batch))
    monkeypatch.setattr(boundary, "MAX_WORK", 0)
    bound = task.scores(task.metric_state(lambda _: logits, batch))
    assert (exact["boundary_f1_bounds"], bound["boundary_f1_bounds"]) == (0, 2)
    assert ["lower bound" in task.report(each) for each in (exact, bound)] == [False, True]

    rows = [
        Row(name, {key: [each[key]] for key in LABELS if key in each}, [], Costs(0, 0, 0, 0))
        for name, each in {"exact": exact, "bound": bound}.items()
    ]
    assert ["≥" in line for line in as_markdown(rows).splitlines()[2:]] == [False, True]
    assert "Boundary F1 has no verdict" in findings(rows, "miou", True)


@pytest.mark.skipif(not os.environ.get("UNPOOLX_TEST_HEAVY"), reason="set UNPOOLX_TEST_HEAVY")
def test_a_real_mask_of_six_megapixels_is_matched_exactly(real_data):
    mask = data.create("camvid", root=str(real_data / "camvid")).split("test").mask(0)
    mask = F.interpolate(mask[None, None], (2000, 3000))[0, 0]
    score = boundary_f1(mask, mask.roll((9, 18), (0, 1)), 11)
    assert not isinstance(score, LowerBound)
    assert score == pytest.approx(0.97684216)  # a flow over all the pairs gives this
