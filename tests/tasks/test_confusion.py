import pytest
import torch
from sklearn import metrics

from unpoolx.errors import UserError
from unpoolx.tasks.confusion import confusion_matrix, confusion_scores, score_table


@pytest.mark.parametrize("classes", [2, 11, 255])
def test_scores_match_scikit_learns(classes):
    truth = torch.randint(classes, (3, 60, 70), dtype=torch.uint8)
    prediction = torch.where(
        torch.rand(truth.shape) < 0.6, truth, torch.randint_like(truth, classes)
    )
    truth[torch.rand(truth.shape) < 0.2] = 255
    matrix = confusion_matrix(truth, prediction.long(), classes)
    scores = confusion_scores(matrix, [str(k) for k in range(classes)])

    pair = truth[truth != 255].numpy(), prediction[truth != 255].numpy()
    assert matrix.tolist() == metrics.confusion_matrix(*pair).tolist()
    ious = metrics.jaccard_score(*pair, average=None)
    assert [each["iou"] for each in scores["classes"]] == pytest.approx(ious)
    assert scores["miou"] == pytest.approx(ious.mean())
    assert scores["class_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(*pair))
    assert scores["global_accuracy"] == pytest.approx(metrics.accuracy_score(*pair))
    for key, score in {"dice": metrics.f1_score, "precision": metrics.precision_score}.items():
        expected = score(*pair, average=None)
        assert [each[key] for each in scores["classes"]] == pytest.approx(expected)
        assert scores[f"mean_{key}"] == pytest.approx(expected.mean())


def test_missing_a_class_does_not_raise_the_mean_precision():
    scores = confusion_scores(torch.tensor([[9, 0, 0], [1, 0, 0], [0, 0, 0]]), "abc")
    assert [each["precision"] for each in scores["classes"]] == [0.9, 0, None]
    assert scores["mean_precision"] == 0.45


def test_an_absent_class_counts_only_if_it_is_predicted():
    matrix = torch.tensor([[3, 1, 0], [0, 0, 0], [0, 0, 0]])
    scores = confusion_scores(matrix, ["seen", "imagined", "absent"])
    assert [each["iou"] for each in scores["classes"]] == [0.75, 0, None]
    assert (scores["miou"], scores["class_accuracy"]) == (0.375, 0.75)
    assert score_table(scores).splitlines()[3].split() == ["absent", *"----"]


def test_a_split_of_void_is_refused():
    with pytest.raises(UserError, match="void"):
        confusion_scores(torch.zeros(2, 2), ["a", "b"])


@pytest.mark.parametrize(
    ("names", "foreground"),
    [
        (["background", "a", "b"], [1, 2]),
        (["a", "b", "__Background__"], [0, 1]),
        (["class 0", "class 1", "class 2"], [1, 2]),
        (["road", "crack"], [1]),
        (["cell", "BG"], [0]),
        (["sky", "road", "car"], None),
    ],
)
def test_foreground_dice_leaves_out_the_background(names, foreground):
    truth, noise = torch.randint(len(names), (2, 500))
    prediction = torch.where(torch.rand(500) < 0.5, truth, noise)
    scores = confusion_scores(confusion_matrix(truth, prediction, len(names)), names)
    f1 = foreground and metrics.f1_score(truth, prediction, labels=foreground, average="macro")
    assert scores["foreground_dice"] == pytest.approx(f1)
    summary = score_table(scores).splitlines()[-1]
    assert summary.startswith(f"foreground Dice {100 * f1:.1f}%" if foreground else "mIoU")


def test_a_model_that_finds_nothing_has_no_foreground_dice():
    scores = confusion_scores(torch.tensor([[98, 0], [2, 0]]), ["background", "crack"])
    assert (scores["foreground_dice"], scores["mean_dice"]) == (0, pytest.approx(98 / 198))
