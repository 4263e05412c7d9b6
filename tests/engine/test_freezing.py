import pytest
import torch
from timm.layers import BatchNormAct2d
from torch import nn

from unpoolx.commands.main import run_command
from unpoolx.engine import batch_norm


def changed(before, run):
    after = torch.load(run / "last.pt")["weights"]
    return {key for key in after if not torch.equal(after[key], before[key])}


@pytest.mark.parametrize(
    "keys", [[], ["trainer.batch_norm=running", "trainer.ema=0.9", "optim=sgd"]], ids=str
)
def test_frozen_parts_keep_their_weights_and_statistics(train, finished_run, tmp_path, keys):
    before = torch.load(finished_run / "best.pt")["weights"]
    run = train(tmp_path, f"init={finished_run}", "trainer.freeze=[encoder,decoder.1]", *keys)
    moved, frozen = changed(before, run), ("encoder.", "decoder.1.")
    assert not any(key.startswith(frozen) for key in moved)
    assert {"classifier.weight", "decoder.0.blocks.0.norm.norm.running_mean"} <= moved


def test_a_resumed_run_may_freeze_and_thaw(train, tmp_path):
    run = train(tmp_path, "schedule=constant")
    for steps, parts in (6, "[encoder]"), (8, "[]"):
        before = torch.load(run / "last.pt")["weights"]
        keys = [f"trainer.max_steps={steps}", f"trainer.freeze={parts}"]
        run_command("train", [f"resume={run}", *keys])
        assert any(key.startswith("encoder") for key in changed(before, run)) == (parts == "[]")


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ("[encodr]", "Did you mean 'encoder'?"),
        ("[encoder.9]", "encoder.0, encoder.1"),
        ("[encoder,decoder,classifier]", "leaves nothing to train"),
        ("encoder", "trainer.freeze cannot be"),
    ],
)
def test_a_mistake_is_named(tiny, refusal, tmp_path, parts, cause):
    assert cause in refusal("train", *tiny, f"run_dir={tmp_path}", f"trainer.freeze={parts}")


def test_synchronising_keeps_a_norms_activation():
    model, x = nn.Sequential(nn.BatchNorm2d(2), BatchNormAct2d(2)).eval(), torch.randn(1, 2, 3, 3)
    expected = model(x)
    batch_norm.synchronise(model)
    assert type(model[0]) is nn.SyncBatchNorm and torch.equal(model(x), expected)
