"""Each loss against its definition, written out over the scored pixels, and against a library's."""

import pytest
import torch
from torchvision.ops import sigmoid_focal_loss

from unpoolx import data
from unpoolx.data.source import VOID
from unpoolx.errors import UserError
from unpoolx.tasks.losses import Lovasz, loss_terms
from unpoolx.tasks.segmentation import Segmentation

NAMES = ["cross_entropy", "focal", "dice", "tversky", "lovasz"]
WEIGHTS = [0.5, 1, 2, 3, 4, 5, 6]


def mean_loss(loss, logits, target, **options):
    task = Segmentation(data.create("scenes", train_images=1), loss=loss, **options)
    task.prepare_training()
    batch = {"image": torch.zeros(1), "mask": target.byte()}
    counts, sums = task.counts(batch), task.losses(lambda _: logits, batch)
    return sum(total / (counts[name] or 1) for name, total in sums.items())


@pytest.fixture
def batch():
    """No image has class 6, the first has two classes, and the last is void."""
    target = torch.randint(6, (4, 5, 6))
    target[0] %= 2
    target[torch.rand(target.shape) < 0.2] = target[3] = VOID
    return torch.randn(4, 7, 5, 6).mul(2).requires_grad_(), target


def scored(logits, target):
    return logits.softmax(1).movedim(1, -1)[target != VOID], target[target != VOID]


def dice(p, true):
    return 1 - 2 * p[true].sum() / (p.sum() + true.sum())


def tversky(p, true):
    return 1 - p[true].sum() / (p[true].sum() + 0.3 * p[~true].sum() + 0.7 * (1 - p[true]).sum())


def lovasz(p, true):
    """The integral, over thresholds, of 1 - IoU if the pixels with a larger error were wrong."""
    errors, total, below = torch.where(true, 1 - p, p), 0, 0
    for threshold in errors.sort().values:
        wrong = errors >= threshold
        total, below = total + (threshold - below) * wrong.sum() / (true | wrong).sum(), threshold
    return total


def assert_same(ours, theirs, logits):
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(each, logits) for each in (ours, theirs)))


@pytest.mark.parametrize("per_image", [False, True])
@pytest.mark.parametrize("definition", [dice, tversky, lovasz])
def test_overlap_losses_follow_their_definitions(batch, definition, per_image):
    logits, target = batch
    means = []
    for region in [[0], [1], [2]] if per_image else [[0, 1, 2, 3]]:
        p, labels = scored(logits[region], target[region])
        means.append(torch.stack([definition(p[:, k], labels == k) for k in labels.unique()]))
    expected = torch.stack([each.mean() for each in means]).mean()
    ours = mean_loss({"name": definition.__name__, "per_image": per_image}, logits, target)
    assert_same(ours, expected, logits)


def test_focal_follows_its_definition_and_torchvisions(batch):
    logits, target = batch
    p, labels = scored(logits, target)
    p = p[range(len(p)), labels]
    expected = -(torch.tensor(WEIGHTS)[labels] * (1 - p) ** 1.5 * p.log()).mean()
    ours = mean_loss({"name": "focal", "gamma": 1.5}, logits, target, class_weights=WEIGHTS)
    assert_same(ours, expected, logits)

    (term,) = loss_terms("focal", None, torch.ones(2))
    margin, binary = logits[:, 1] - logits[:, 0], target % 2
    expected = sigmoid_focal_loss(margin, binary.float(), alpha=-1, reduction="sum")
    assert_same(term(logits[:, :2], binary, len), expected, logits)


@pytest.mark.parametrize("name", ["dice", "tversky", "lovasz"])
def test_they_agree_with_segmentation_models_pytorch(name):
    from segmentation_models_pytorch import losses

    options = {"alpha": 0.3, "beta": 0.7} if name == "tversky" else {}
    theirs = getattr(losses, f"{name.title()}Loss")("multiclass", ignore_index=VOID, **options)
    logits, target = torch.randn(2, 7, 16, 16, requires_grad=True), torch.randint(7, (2, 16, 16))
    target[:, :3] = VOID
    assert_same(mean_loss(name, logits, target), theirs(logits, target), logits)


def test_lovasz_keeps_its_gradient_on_a_large_batch():
    logits, target = torch.randn(1, 2, 512, 512), (torch.rand(1, 512, 512) < 0.5).long()
    single, double = logits.requires_grad_(), logits.detach().double().requires_grad_()
    for each in (single, double):
        Lovasz()(each, target).backward()
    assert (single.grad - double.grad).norm() < 1e-3 * double.grad.norm()


@pytest.mark.parametrize("loss", [*NAMES, {"name": "focal", "gamma": 0.5}], ids=str)
@pytest.mark.parametrize("label", [0, VOID])
@pytest.mark.parametrize("certainty", [0, 200, -200])
def test_a_batch_with_no_foreground_has_a_finite_loss_and_gradient(loss, label, certainty):
    logits = torch.randn(2, 7, 4, 4)
    logits[:, 0] += certainty
    value = mean_loss(loss, logits.requires_grad_(), torch.full((2, 4, 4), label))
    value.backward()
    assert value.isfinite() and logits.grad.isfinite().all()
    assert label != VOID or not (value or logits.grad.any())


def test_a_list_is_a_weighted_sum(batch):
    weights = [1, 0.5, 2, 0, 3]
    expected = sum(w * mean_loss(name, *batch) for name, w in zip(NAMES, weights, strict=True))
    torch.testing.assert_close(mean_loss(NAMES, *batch, loss_weights=weights), expected)


@pytest.mark.parametrize(("per_image", "same"), [("true", True), ("false", False)])
def test_which_losses_are_independent_of_accumulation(train, tmp_path, per_image, same):
    overlaps = ",".join(f"{{name:{name},per_image:{per_image}}}" for name in NAMES[2:])
    keys = [f"task.loss=[focal,{overlaps}]", "task.loss_weights=[1e-3,1,1,1]", "optim=sgd"]
    keys += ["trainer.max_steps=1", "trainer.batch_norm=frozen", "model=enet", "model.dropout=0"]
    split = ["trainer.batch_size=1", "trainer.accumulate=4"]
    runs = train(tmp_path / "whole", *keys), train(tmp_path / "split", *keys, *split)
    whole, parts = (torch.load(run / "last.pt")["weights"] for run in runs)
    assert all(torch.allclose(whole[key], parts[key], 0, 2e-7) for key in whole) == same


@pytest.mark.parametrize(
    ("loss", "weights", "message"),
    [
        ([], None, "1 to 16"),
        (["dice", "dice"], None, "twice"),
        ([["dice"]], None, "loss"),
        (["dice", "focal"], [1], "for each of the 2"),
        (["dice"], [0], "not all zero"),
        (["dice"], [float("nan")], "loss_weights must be a number"),
        ({"name": "focal", "gamma": -1}, None, "gamma"),
        ({"name": "tversky", "alpha": 0, "beta": 0}, None, "constant"),
        ({"name": "dice", "per_image": "yes"}, None, "true or false"),
    ],
)
def test_mistakes(loss, weights, message):
    with pytest.raises(UserError, match=message):
        loss_terms(loss, weights, torch.ones(2))


def test_a_key_for_a_list_is_refused_with_the_right_form(tiny, refusal, tmp_path):
    keys = ["task.loss=[dice,focal]", "task.loss.gamma=1", f"run_dir={tmp_path}"]
    assert "{name:focal,gamma:1}" in refusal("train", *tiny, *keys)
