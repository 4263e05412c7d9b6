"""What makes a comparison fair: the search, the pairing, the costs, and going on from records."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from unpoolx import UserError, data, plugins, registry
from unpoolx.commands.main import run_command
from unpoolx.comparison import costs, figures, records, running
from unpoolx.comparison.plan import rates_to_search
from unpoolx.engine.train_step import TrainStep

PLUGIN = """
import torch.nn.functional as F
import unpoolx

@unpoolx.register("decoder", "cubic")
class Cubic(unpoolx.models.Decoder):
    def forward(self, x, switches):
        return F.interpolate(x, switches.input_size, mode="bicubic")
"""


@pytest.fixture(scope="module", autouse=True)
def brief_timing():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "ENOUGH_SECONDS", 0)
        yield


def compare(*arguments):
    """The first weights and the batches of each run that this command trains, by folder."""
    seen, train, step = {}, running.train, TrainStep.__call__

    def watched(config, folder, *others):
        steps = seen[folder.relative_to(arguments[-1].partition("=")[2]).as_posix()] = []

        def note(self, batches, number):
            weights = {name: each.detach().clone() for name, each in self.model.named_parameters()}
            steps.append((weights, batches, torch.get_rng_state()))
            return step(self, batches, number)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(TrainStep, "__call__", note)
            return train(config, folder, *others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "train", watched)
        run_command("compare", list(arguments))
    return seen


def read(file):
    return json.loads(file.read_text("utf-8"))


@pytest.fixture(scope="module")
def command(tiny):
    return [*tiny, "learning_rates=[1e30,0.02,1e-9]", "decoders=[switch,transpose]", "seeds=[0,1]"]


@pytest.fixture(scope="module")
def searched(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("searched")
    return folder, compare(*command, f"run_dir={folder}")


@pytest.fixture
def records_alone(searched, tmp_path):
    for file in searched[0].rglob("record.json"):
        (copy := tmp_path / file.relative_to(searched[0])).parent.mkdir(parents=True)
        shutil.copy(file, copy)
    return tmp_path


def test_the_rate_is_chosen_on_validation_and_its_run_is_reused(searched):
    folder, seen = searched
    assert len(seen) == 2 * (3 + 1)
    for row in read(folder / "comparison.json")["rows"]:
        home = folder / row["decoder"]
        scores = {
            rate: read(home / f"lr_{rate}/seed_0/metrics.json")["best"]["miou"]
            for rate in (1e-9, 0.02)
        }
        assert row["search"] == [*map(list, scores.items()), [1e30, None]]
        assert row["learning_rate"] == max(scores, key=scores.get)
        runs = sorted(file.parent for file in home.rglob("test_scores.json"))
        assert runs == [folder / run for run in row["runs"]]
        for seed, run in enumerate(runs):
            config = torch.load(run / "last.pt")["training"]["config"]
            assert (config["optim"]["lr"], config["seed"]) == (row["learning_rate"], seed)


def test_under_one_seed_all_runs_share_samples_random_numbers_and_first_weights(searched):
    _, seen = searched
    firsts = {}
    for run, steps in seen.items():
        first = firsts.setdefault(run[-1], steps)
        for (_, *ours), (_, *theirs) in zip(steps, first, strict=False):  # some diverge
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        shared = {name: steps[0][0][name] for name in first[0][0]}  # switch has none of its own
        torch.testing.assert_close(shared, first[0][0], rtol=0, atol=0)
    (weights, (batch,), _), (other_weights, (other,), _) = (each[0] for each in firsts.values())
    assert not torch.equal(batch["image"], other["image"])
    assert not torch.equal(weights["classifier.weight"], other_weights["classifier.weight"])


def test_records_alone_stand_for_runs_and_an_outside_decoder_joins_them(
    searched, command, records_alone, monkeypatch
):
    registry.names("decoder")
    monkeypatch.setattr(registry, "_PARTS", {k: dict(v) for k, v in registry._PARTS.items()})
    monkeypatch.setattr(plugins, "files", [])
    (records_alone / "cubic.py").write_text(PLUGIN)
    monkeypatch.setenv("UNPOOLX_PLUGINS", str(records_alone / "cubic.py"))
    seen = compare(*command, "decoders=[switch,transpose,cubic]", f"run_dir={records_alone}")
    assert [run.partition("/")[0] for run in seen] == ["cubic"] * 4

    before, after = (read(each / "comparison.json") for each in (searched[0], records_alone))
    assert "untrained weights" in after["method"] and "untrained" not in before["method"]
    for old, new in zip(before["rows"], after["rows"][:2], strict=True):
        for by_name in new["intervals"].values():
            del by_name["cubic"]
        assert list(old["intervals"]) == ["miou", "boundary_f1"]
        for row in (old, new):
            row["costs"] = {key: value for key, value in row["costs"].items() if "_ms" not in key}
        assert new == old
    for picture in ("outputs.png", "quality.png"):
        assert len(Image.open(records_alone / picture).getcolors(10**6)) > 8


def test_a_record_holds_no_path_and_its_tallies_give_its_scores(searched):
    folder, _ = searched
    file = folder / read(folder / "comparison.json")["rows"][0]["runs"][1] / "record.json"
    assert str(folder) not in file.read_text("utf-8")
    tallies, scores = (read(file)[key]["test"] for key in ("tallies", "scores"))
    right, true, predicted = np.sum(tallies["counts"], 0)
    assert np.mean(right / (true + predicted - right)) == pytest.approx(scores["miou"])
    assert np.mean(tallies["boundary_f1"]) == pytest.approx(scores["boundary_f1"], abs=1e-6)


@pytest.mark.parametrize(
    ("mistakes", "message"),
    [
        (["trainer.max_steps=5"], "changes trainer.max_steps from 4 to 5"),
        (["split=val"], "weights of"),
        (["optim.lr=0.1"], "not both"),
        (["learning_rates=[1e30,1e31]"], "diverged at all"),
    ],
)
def test_mistakes_name_their_cause(command, records_alone, refusal, mistakes, message):
    assert message in refusal("compare", *command, f"run_dir={records_alone}", *mistakes)


@pytest.mark.parametrize(
    ("rates", "steps", "message"),
    [
        (0.1, None, "two rates or more"),
        ([0.1, "fast"], None, "numbers above 0"),
        (None, 2, "needs rates"),
        ([0.1, 1], 0, "whole number"),
    ],
)
def test_a_search_is_checked(rates, steps, message):
    with pytest.raises(UserError, match=message):
        rates_to_search(rates, steps)


@pytest.mark.parametrize("text", ["<<<<<<< HEAD", "[]", '{"config": {}}'])
def test_a_damaged_record_is_named(tmp_path, text):
    (tmp_path / "record.json").write_text(text)
    with pytest.raises(UserError, match=r"record\.json is not a run's record"):
        records.read(tmp_path)


def test_a_short_search_resumes_finds_the_least_error_and_can_be_widened(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "_save", lambda *_: None)
    command = ["model=swwae", "model.maps=[[4]]", "data.train_images=20", "data.val_images=4"]
    command += ["trainer.batch_size=2", "trainer.max_steps=3", "decoders=[switch]", "seeds=[0]"]
    command += ["task.labels=0", "split=val", "search_steps=2", "learning_rates=[1e-9,1e-4]"]
    with pytest.raises(SystemExit):
        compare(*command, "trainer.max_minutes=1e-9", f"run_dir={tmp_path}")
    assert {run: len(steps) for run, steps in compare(*command, f"run_dir={tmp_path}").items()} == {
        "switch/lr_1e-09/steps_2/seed_0": 1,
        "switch/lr_0.0001/steps_2/seed_0": 2,
        "switch/lr_0.0001/seed_0": 3,
    }
    text = (tmp_path / "comparison.md").read_text("utf-8")
    assert "The highest rate of the search won for `switch`" in text and "| 0.0001 |" in text
    wider = compare(*command, "learning_rates=[1e-9,1e-4,100]", f"run_dir={tmp_path}")
    assert list(wider) == ["switch/lr_100.0/steps_2/seed_0"]
    assert "search won" not in (tmp_path / "comparison.md").read_text("utf-8")
    record = read(tmp_path / "switch/lr_0.0001/seed_0/record.json")
    mse = record["scores"]["val"]["mse"]
    assert np.mean(record["tallies"]["val"]["mse"]) == pytest.approx(mse, rel=1e-5)


def test_peak_memory_is_the_most_that_is_held_at_once(capfd):
    def work():
        first, second = torch.empty(1000), torch.empty(3000)
        del first, second
        torch.empty(2000)

    assert costs.peak_bytes(work, torch.device("cpu")) == 4 * 4000
    assert capfd.readouterr().err == ""


def test_training_memory_includes_weights_moments_and_maps(searched):
    for row in read(searched[0] / "comparison.json")["rows"]:
        cost = row["costs"]
        first_maps = 4 * 8 * 32 * 48 * 4
        assert cost["peak_training_bytes"] > 3 * 4 * cost["parameters"] + first_maps
        assert cost["training_ms_q1"] <= cost["training_ms"] <= cost["training_ms_q3"]


def test_a_folders_images_are_grouped_as_its_splits_are(tmp_path):
    for number in range(12):
        picture = Image.new("L", (16, 16))
        picture.putpixel((number, 0), 1)
        for name in ("images", "masks"):
            (tmp_path / name).mkdir(exist_ok=True)
            picture.save(tmp_path / name / f"patient{number // 3}_{number}.png")
    for group, count in ((False, 6), (None, 2), (r"patient\d", 2)):
        source = data.create("folder", root=str(tmp_path), group=group, val_fraction=0.5)
        groups = source.image_groups("val")
        assert (len(groups), len(set(groups))) == (6, count)
