"""Averaged weights and early stopping."""

import json

import pytest
import torch

import unpoolx
from unpoolx.commands.main import run_command
from unpoolx.engine.early_stopping import EarlyStopping
from unpoolx.engine.loop import Trainer
from unpoolx.engine.stopping import Stop

RUN = ["trainer.max_steps=7", "trainer.validate_every=3", "trainer.ema=0.3"]


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def assert_equal(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.fixture
def in_single_steps(train, monkeypatch):
    """Trains with a stop after every step, for the time or as if for a signal."""

    def run(folder, *keys, settles=True):
        with monkeypatch.context() as patch:
            patch.setattr(Stop, "out_of_time", lambda _: True)
            if not settles:
                patch.setattr(Trainer, "_must_stop", lambda *_: True)
            train(folder, *keys)
            for _ in range(7):
                run_command("train", [f"resume={folder}"])
        return folder

    return run


def test_the_saved_weights_are_the_average_of_an_unchanged_run(train, tmp_path, monkeypatch):
    keys, real, states = [*RUN, "trainer.batch_norm=running"], Trainer._step, []

    def step(self, batches):
        def note():
            states.append({key: each.clone() for key, each in self.model.state_dict().items()})

        if not states:
            note()
        real(self, batches)
        note()

    averaged = torch.load(train(tmp_path / "averaged", *keys) / "last.pt")
    monkeypatch.setattr(Trainer, "_step", step)
    train(tmp_path / "plain", *keys, "trainer.ema=null")
    assert_equal(averaged["training"]["weights"], states[-1])
    expected = {key: each for key, each in states[0].items() if each.is_floating_point()}
    for decay, state in zip([1 / 10, 2 / 11, 3 / 12, 0.3, 0.3, 0.3, 0.3], states[1:], strict=True):
        expected = {key: decay * old + (1 - decay) * state[key] for key, old in expected.items()}
    torch.testing.assert_close({key: averaged["weights"][key] for key in expected}, expected)


@pytest.mark.parametrize(
    ("batch_norm", "settles"), [("recompute", True), ("recompute", False), ("running", True)]
)
def test_the_average_is_validated_and_resumes_to_the_same_bits(
    train, in_single_steps, tmp_path, batch_norm, settles
):
    keys = [*RUN, f"trainer.batch_norm={batch_norm}"]
    whole = train(tmp_path / "whole", *keys)
    broken = in_single_steps(tmp_path / "broken", *keys, settles=settles)
    for name in ("best.pt", "last.pt"):
        ours, theirs = (torch.load(run / name) for run in (broken, whole))
        assert_equal(ours["weights"], theirs["weights"])
        again = unpoolx.evaluate(whole / name, split="val", boundary_f1=False, device="cpu")
        assert again["confusion"] == theirs["scores"]["confusion"]
    assert_equal(ours["training"]["weights"], theirs["training"]["weights"])
    assert metrics(broken)["history"] == metrics(whole)["history"]


def test_the_average_starts_from_the_first_stage(tiny_keys, tmp_path):
    tiny_keys["trainer"] |= {"max_steps": 1, "ema": 0.9, "batch_norm": "frozen"}
    first = {"optim": {"lr": 0.1}, "trainer": {"batch_norm": "recompute"}}
    unpoolx.train(**tiny_keys, optim={"lr": 0}, first_stage=first, run_dir=tmp_path)
    second, first = (torch.load(run / "last.pt") for run in (tmp_path, tmp_path / "first_stage"))
    torch.testing.assert_close(second["weights"], first["weights"])


def test_averaging_may_end_when_a_run_is_resumed(train, tmp_path):
    plain = train(tmp_path / "plain", *RUN, "trainer.ema=null")
    run = train(tmp_path / "run", *RUN, "trainer.max_minutes=1e-9")
    run_command("train", [f"resume={run}", "trainer.ema=null", "trainer.max_minutes=null"])
    assert_equal(*(torch.load(each / "last.pt")["weights"] for each in (run, plain)))


def test_a_run_stops_when_its_patience_is_up_however_it_was_resumed(
    train, in_single_steps, tmp_path, monkeypatch, capsys
):
    real, curve = Trainer._score, [None, 0.2, 0.1, 0.5, 0.5, 0.4, 0.6, 0.1, 0.1]
    monkeypatch.setattr(
        Trainer, "_score", lambda self, stop: real(self, stop) | {"miou": curve[self.progress.step]}
    )
    keys = ["trainer.max_steps=8", "trainer.validate_every=1", "trainer.patience=2"]
    runs = train(tmp_path / "whole", *keys), in_single_steps(tmp_path / "broken", *keys)
    for found in map(metrics, runs):
        assert (found["step"], found["best"]["step"], found["stopped_early"]) == (5, 3, True)
    assert_equal(*(torch.load(run / "last.pt")["weights"] for run in runs))
    assert "raise trainer.patience" in capsys.readouterr().out

    assert unpoolx.train(resume=runs[0]).finished
    unpoolx.train(resume=runs[0], trainer={"patience": 3})
    found = metrics(runs[0])
    assert (found["step"], found["best"]["step"], found["stopped_early"]) == (8, 6, False)


@pytest.mark.parametrize(
    ("losses", "min_steps", "end"),
    [
        ([100, 90, 89, 88.5, 70], None, 4),
        ([100, 98.5, 97, 95.5, 94, 94, 94], None, 7),  # small drops add up
        ([100, 100, 100, 100, 100, 100], 5, 5),
        ([100, 100, 100, 90, 80, 70], 5, None),
        ([-1, -1.01, -1.015, -2], None, 3),
    ],
)
def test_a_loss_has_converged_once_it_falls_too_little(losses, min_steps, end):
    rule = EarlyStopping(patience=2, min_loss_drop=0.02, min_steps=min_steps)
    history = [{"step": step, "train_loss": loss} for step, loss in enumerate(losses, 1)]
    due = (step for step in range(len(losses) + 1) if rule.is_due(history[:step], best_step=1))
    assert next(due, None) == end


def test_a_run_ends_when_its_loss_has_converged(train, tmp_path):
    keys = ["max_steps=8", "validate_every=1", "patience=1", "min_loss_drop=0.99", "min_steps=3"]
    found = metrics(train(tmp_path, *(f"trainer.{key}" for key in keys)))
    assert (found["step"], found["stopped_early"]) == (3, True)


@pytest.mark.parametrize(
    "key", ["ema=1", "ema=0", "ema=true", "patience=0", "patience=1.5", "min_loss_drop=0.1"]
)
def test_mistakes_name_their_key(tiny, refusal, tmp_path, key):
    message = refusal("train", *tiny, f"trainer.{key}", f"run_dir={tmp_path}")
    assert f"trainer.{key.partition('=')[0]}" in message
