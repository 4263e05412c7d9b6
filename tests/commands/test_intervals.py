"""The intervals of a comparison, on simulated scores."""

import numpy as np
import pytest
import torch
from scipy import signal, special, stats

from unpoolx import data
from unpoolx.comparison.costs import Costs
from unpoolx.comparison.intervals import add_intervals, margin, without_each_group
from unpoolx.comparison.table import Row, findings
from unpoolx.data.sets.camvid import stretch_of
from unpoolx.tasks.confusion import by_class, count_scores

CLASSES = ["ground", "object"]
STUDIES, SEEDS, IMAGES, STRETCH = 400, 3, 120, 15


def simulate(random, studies, seed_effect, image_effect, memory, images=IMAGES):
    """Pixel counts: studies x 2 decoders x seeds x images x 3 x classes.

    Each decoder is lucky with some seeds and suits some images. `memory` correlates neighbours.
    """

    def of_images(decoders):
        noise = random.normal(size=(studies, decoders, 1, 2 * images))
        return signal.lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise)[..., images:]

    skill = np.array([1.2, 1.0])[:, None, None] + 0.5 * of_images(1) + image_effect * of_images(2)
    skill = skill + seed_effect * random.normal(size=(studies, 2, SEEDS, 1))
    size = np.broadcast_to((200 * np.exp(0.5 * of_images(1))).astype(int), skill.shape)
    true = np.stack([5000 - size, size], -1)
    right = random.binomial(true, special.expit(np.stack([skill + 3, skill], -1)))
    return np.stack([right, true, right + (true - right)[..., ::-1]], -2)


def miou(counts):
    right, true, predicted = np.moveaxis(counts.sum(-3), -2, 0)
    return (right / (true + predicted - right)).mean(-1)


def row(name, scores, folds=1, score="miou"):
    return Row(name, {score: list(scores)}, [[]] * len(scores), Costs(0, 0, 0, 0), folds=folds)


def compared(counts, groups):
    rows = [row(name, miou(each)) for name, each in zip("ab", counts, strict=True)]
    tallies = [[{"counts": run} for run in each] for each in counts]
    return rows, add_intervals(rows, tallies, ["miou"], groups, CLASSES)


def coverage(seed_effect, image_effect, memory, images=IMAGES, studies=STUDIES):
    """Of our interval, and of those that ignore the images, the seeds, or the neighbours."""
    counts = simulate(np.random.default_rng(0), studies, seed_effect, image_effect, memory, images)
    paired = -np.diff(miou(counts), axis=1)[:, 0]
    singly = np.arange(images)
    groups = singly // STRETCH if memory else singly

    def left_out(study, groups):
        runs = ([{"counts": run} for run in each] for each in study)
        return np.subtract(*(without_each_group(each, "miou", groups, CLASSES) for each in runs))

    halves = []
    for study, own in zip(counts, paired[..., None], strict=True):
        grouped = left_out(study, groups), groups.max() + 1
        ours = margin(own, *grouped)
        alone = margin(own, left_out(study, singly), images) if memory else ours
        halves.append([ours, margin(own), margin(own[:1], *grouped), alone])
    errors = abs(paired.mean(1) - paired.mean())  # all studies together stand for the truth
    covered = (errors[:, None] < halves).mean(0)
    return dict(zip(("ours", "images", "seeds", "neighbours"), covered, strict=True))


@pytest.mark.parametrize(
    ("effects", "needed"),
    [
        ((0.1, 0.2, 0), ["seeds"]),
        ((0.005, 0.4, 0), ["images"]),
        ((0.005, 0.4, 0, 23), ["images"]),
        ((0.02, 0.4, 0.6), ["images", "neighbours"]),
    ],
)
def test_intervals_hold_and_would_not_with_a_source_ignored(effects, needed):
    covered = coverage(*effects)
    assert 0.91 < covered["ours"] < 0.99
    assert all(covered[ignored] < 0.88 for ignored in needed), covered


def test_groups_shorter_than_the_correlation_cover_too_little():
    assert 0.87 < coverage(0.02, 0.4, 0.8)["ours"] < 0.94


def test_three_seeds_do_not_undercover_at_any_ratio_of_the_sources():
    random = np.random.default_rng(0)
    for ratio in (0.3, 3):  # near 3, Satterthwaite's rule covers 92%
        seeds = random.normal(size=(3000, 3, 1)) * ratio * 3**0.5
        groups = random.normal(size=(3000, 13)) * 13**0.5
        left_out = (groups.sum(1, keepdims=True) - groups) / 12
        halves = [margin(*each, 13) for each in zip(seeds, left_out, strict=True)]
        assert 0.95 < np.mean(abs(seeds.mean((1, 2)) + groups.mean(1)) < halves) < 0.98


def test_over_folds_with_their_own_images_it_is_the_paired_t_interval():
    scores = [[0.5, 0.61, 0.7, 0.4], [0.48, 0.55, 0.69, 0.33]]
    rows = [row(name, each, folds=4) for name, each in zip("ab", scores, strict=True)]
    add_intervals(rows, [[{}] * 4] * 2, ["miou"], None, CLASSES)
    low, high = stats.ttest_rel(*scores).confidence_interval()
    assert rows[0].intervals["miou"]["b"] == pytest.approx((low, high))
    assert rows[1].intervals["miou"]["a"] == pytest.approx((-high, -low))


def test_where_seeds_agree_a_mean_over_images_has_the_paired_t_interval():
    errors = np.random.default_rng(0).random((2, 9))
    rows = [row(name, [e.mean()] * 2, score="mse") for name, e in zip("ab", errors, strict=True)]
    add_intervals(rows, [[{"mse": each}] * 2 for each in errors], ["mse"], range(9), [])
    expected = stats.ttest_rel(*errors).confidence_interval()
    assert rows[0].intervals["mse"]["b"] == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    "score", ["miou", "mean_dice", "foreground_dice", "global_accuracy", "dice/object"]
)
def test_a_score_without_a_group_is_that_of_the_other_images(score):
    counts = simulate(np.random.default_rng(0), 1, 0, 0.3, 0)[0, 0, 0, :6]
    groups = np.array([0, 1, 1, 2, 0, 2])
    others = [count_scores(torch.tensor(counts[groups != k].sum(0)), CLASSES) for k in range(3)]
    expected = [(each | by_class(each))[score] for each in others]
    found = without_each_group([{"counts": counts}], score, groups, CLASSES, background=0)
    assert found == pytest.approx(expected)


def test_an_image_without_a_boundary_stays_out_of_its_mean():
    run = {"boundary_f1": [0.2, None, 0.6, 0.7]}
    found = without_each_group([run], "boundary_f1", np.array([0, 1, 1, 2]), CLASSES)
    assert found == pytest.approx([0.65, 0.45, 0.4])


@pytest.mark.parametrize(
    ("groups", "reason"),
    [
        ([0] * IMAGES, "120 images in 1 group of neighbours are too little"),
        ([0] * (IMAGES - 9) + [*range(1, 10)], "in 10 groups of neighbours are too little"),
        (range(IMAGES + 1), "have changed between the runs"),
    ],
)
def test_thin_evidence_gets_no_interval(groups, reason):
    rows, about = compared(simulate(np.random.default_rng(0), 1, 0, 0, 0)[0], groups)
    assert reason in about and rows[0].intervals == {}
    assert "points, in 3 of 3 seeds." in findings(rows, "miou", True, about_intervals=about)


def test_runs_that_were_scored_on_other_labels_are_not_paired():
    counts = simulate(np.random.default_rng(0), 1, 0, 0, 0)[0]
    assert "95% intervals" in compared(counts, range(IMAGES))[1]
    counts[1] = counts[1, :, ::-1].copy()
    assert "have changed" in compared(counts, range(IMAGES))[1]


def test_neighbouring_frames_sections_and_views_go_together():
    frames = ["Seq05VD_f00000.png", "Seq05VD_f00570.png", "Seq05VD_f00600.png", "0001TP_000030.png"]
    stretches = [stretch_of(frame) for frame in frames]
    assert [stretches.index(each) for each in stretches] == [0, 0, 2, 3]
    assert len(set(data.create("drosophila_vnc").image_groups("test"))) == 1
    assert len(set(data.create("toy_chairs", models=3).image_groups("test"))) == 3


def test_camvid_has_thirteen_stretches_to_test_on_and_one_to_validate_on(real_data):
    camvid = data.create("camvid", root=str(real_data / "camvid"))
    assert [len(set(camvid.image_groups(split))) for split in ("test", "val")] == [13, 1]
