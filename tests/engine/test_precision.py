import pytest
import torch
from PIL import Image

from unpoolx.commands.main import run_command
from unpoolx.models.preprocess import Preprocess


@pytest.mark.parametrize("command", ["eval", "predict"])
def test_scores_and_predictions_are_taken_without_tf32(
    command, finished_run, tmp_path, monkeypatch
):
    convolutions, forward, seen = torch.backends.cudnn.conv, Preprocess.forward, set()
    before = convolutions.fp32_precision

    def noting(self, image):
        seen.add(convolutions.fp32_precision)
        return forward(self, image)

    monkeypatch.setattr(Preprocess, "forward", noting)
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (24, 16)).save("in.png")
    own = {"eval": "workers=0", "predict": "input=in.png"}[command]
    run_command(command, [f"checkpoint={finished_run}", own])
    assert seen == {"ieee"}
    assert convolutions.fp32_precision == before != "ieee"
