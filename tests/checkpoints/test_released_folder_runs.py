"""Runs on data=folder that earlier releases trained. Never regenerate these: add a migration.

Each expected.json has the samples of every split, in order, and the scores that its release gave.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import torch

import unpoolx
from unpoolx.checkpoints import checkpoint
from unpoolx.commands.main import run_command

FIXTURES = Path(__file__).parents[1] / "fixtures" / "folder_runs"
RUNS = pytest.mark.parametrize(
    "run",
    sorted(path.parent for path in FIXTURES.glob("*/*/last.pt")),
    ids=lambda run: f"{run.parent.name}-{run.name}",
)


def assert_same_samples(file, run):
    def digest(tensor):
        return hashlib.sha256(tensor.contiguous().numpy().tobytes()).hexdigest()[:8]

    arguments = checkpoint.read(file)["data"]["arguments"]
    source = unpoolx.data.create("folder", **arguments | {"root": FIXTURES / "data" / run.name})
    expected = json.loads((run / "expected.json").read_text())
    assert list(source.splits) == list(expected)
    for name, split in zip(expected, map(source.split, expected), strict=True):
        found = [f"{digest(split.image(k))} {digest(split.mask(k))}" for k in range(len(split))]
        assert found == expected[name]["samples"]


@RUNS
def test_a_run_scores_the_same(run, tmp_path):
    assert_same_samples(run / "last.pt", run)
    keys = [f"checkpoint={run}", f"data.root={FIXTURES}/data/{run.name}", "workers=0"]
    for split, expected in list(json.loads((run / "expected.json").read_text()).items())[1:]:
        run_command("eval", [*keys, f"split={split}", f"out={tmp_path}/{split}.json"])
        scores = json.loads((tmp_path / f"{split}.json").read_text())
        assert [each["pixels"] for each in scores["classes"]] == expected["pixels"]
        assert scores["miou"] == pytest.approx(expected["miou"], abs=5e-3)


@RUNS
def test_a_run_resumes_on_the_same_images(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    root = FIXTURES / "data" / run.name
    run_command("train", [f"resume={copy}", f"data.root={root}", "trainer.max_steps=3"])
    saved = torch.load(copy / "last.pt")
    assert (saved["format_version"], saved["step"]) == (2, 3)
    assert_same_samples(copy / "last.pt", run)
    if (run / "splits.json").exists():
        assert (copy / "splits.json").read_text() == (run / "splits.json").read_text()


def test_a_comparison_goes_on_with_its_own_splits(tmp_path):
    """Today its keys would hold out 4 images for validation, where db4975b held out 3."""
    home = shutil.copytree(FIXTURES.with_name("folder_comparison"), tmp_path / "copy")
    keys = "model=segnet_basic model.width=0.03 data=folder data.test_fraction=0.3 seeds=[0] "
    keys += "trainer.max_steps=1 trainer.batch_size=2 trainer.workers=0 decoders=[switch,zero]"
    run_command("compare", [*keys.split(), f"data.root={home}/data", f"run_dir={home}/runs"])
    old, new = ((home / f"runs/{row}/seed_0/splits.json").read_text() for row in ("switch", "zero"))
    assert new == old and len(json.loads(new)["val"]) == 3
    switch, _ = json.loads((home / "runs/comparison.json").read_text())["rows"]
    assert switch["scores"]["miou"] == pytest.approx([0.338], abs=3e-3)
