"""What users have stored must open for ever. Never regenerate these fixtures: add a migration."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import torch

import unpoolx
from unpoolx.commands.main import run_command

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUN = FIXTURES / "format_1"
LAYOUTS = json.loads((FIXTURES / "format_1_models.json").read_text())


def layout_digest(model):
    shapes = sorted((key, list(tensor.shape)) for key, tensor in model.state_dict().items())
    return hashlib.sha256(json.dumps(shapes).encode()).hexdigest()[:16]


def test_a_checkpoint_gives_the_logits_that_it_gave():
    expected = torch.load(FIXTURES / "format_1_logits.pt", weights_only=True)
    logits = unpoolx.load(RUN / "best.pt").double()(expected["image"])
    torch.testing.assert_close(logits, expected["logits"])


def test_a_checkpoint_is_scored(tmp_path):
    run_command("eval", [f"checkpoint={RUN}", "split=val", f"out={tmp_path / 'scores.json'}"])
    recorded = json.loads((RUN / "metrics.json").read_text())["best"]["miou"]
    miou = json.loads((tmp_path / "scores.json").read_text())["miou"]
    assert miou == pytest.approx(recorded, abs=5e-3)


def test_a_stopped_run_resumes(tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "run")
    run_command("train", [f"resume={folder}"])
    before, after = (json.loads((run / "metrics.json").read_text()) for run in (RUN, folder))
    assert (before["step"], after["step"]) == (3, 5)
    assert after["history"][:1] == before["history"]


@pytest.mark.parametrize("stored", LAYOUTS, ids=lambda stored: stored["name"])
def test_every_model_keeps_its_arguments_and_the_names_and_shapes_of_its_weights(stored):
    with torch.device("meta"):
        model = unpoolx.models.create(stored["name"], **stored["arguments"])
    assert layout_digest(model) == stored["digest"]
