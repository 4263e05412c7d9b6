import pickle

import pytest
import torch
import torch.nn.functional as F

from unpoolx import data
from unpoolx.data.source import VOID
from unpoolx.errors import UserError
from unpoolx.registry import register
from unpoolx.tasks.segmentation import Segmentation


@register("loss", "smoothed")
def smoothed(logits, target, class_weights, amount=0.0):
    return F.cross_entropy(logits, target, class_weights, ignore_index=255, label_smoothing=amount)


@register("loss", "squared")
class Squared(torch.nn.Module):
    def __init__(self, num_classes, scale):
        super().__init__()
        self.register_buffer("targets", scale * torch.eye(num_classes))

    def forward(self, logits, target):
        scored = target != 255
        return F.mse_loss(logits.movedim(1, -1)[scored], self.targets[target[scored]])


def prepared(loss, **options):
    task = Segmentation(data.create("scenes", train_images=4), loss=loss, **options)
    task.prepare_training()
    return task, task.collate([task.training_sample(index, 0) for index in range(2)])


def mean_loss(task, logits, batch):
    ((name, total),) = task.losses(lambda _: logits, batch).items()
    return total / (task.counts(batch)[name] or 1)


def test_a_function_and_a_module_get_their_arguments():
    logits, weights = torch.randn(2, 7, 64, 96), [0.5, 1, 2, 3, 4, 5, 6]
    task, batch = prepared({"name": "smoothed", "amount": 0.2}, class_weights=weights)
    expected = smoothed(logits, batch["mask"].long(), torch.tensor(weights), 0.2)
    torch.testing.assert_close(mean_loss(task, logits, batch), expected)
    task, batch = prepared({"name": "squared", "scale": 3})
    expected = Squared(7, 3)(logits, batch["mask"].long())
    torch.testing.assert_close(mean_loss(task, logits, batch), expected)


def test_a_users_cross_entropy_trains_as_ours_does_however_the_batch_is_split(train, tmp_path):
    same = ["task.loss_mean=weights", "trainer.batch_norm=frozen", "optim=sgd"]
    ours = train(tmp_path / "ours", *same)
    split = ["trainer.batch_size=2", "trainer.accumulate=2"]
    theirs = train(tmp_path / "theirs", *same, *split, "task.loss=smoothed")
    torch.testing.assert_close(*(torch.load(run / "last.pt")["weights"] for run in (ours, theirs)))


def test_a_batch_of_void_costs_nothing():
    task, batch = prepared("smoothed")
    batch["mask"][:] = VOID
    logits = torch.randn(2, 7, 64, 96, requires_grad=True)
    mean_loss(task, logits, batch).backward()
    assert not logits.grad.any()


def test_workers_and_evaluation_do_without_the_loss():
    register("loss", "local")(lambda logits, target: logits.mean())
    task, _ = prepared("local")
    assert pickle.loads(pickle.dumps(task)).training_size() == 4
    assert Segmentation(task.source, loss="never_registered").num_classes == 7


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("smothed", "Did you mean 'smoothed'"),
        ("squared", "needs its argument scale"),
        ({"name": "smoothed", "amont": 1}, "Did you mean 'amount'"),
        ("unreduced", r"must return its mean .* \[2, 7, 64, 96\]"),
        ("learned", "neither trained nor saved"),
    ],
)
def test_mistakes(loss, message):
    register("loss", "unreduced")(lambda logits, target: logits)
    register("loss", "learned")(torch.nn.PReLU)
    with pytest.raises(UserError, match=message):
        task, batch = prepared(loss)
        mean_loss(task, torch.randn(2, 7, 64, 96), batch)
