import numpy as np
from PIL import Image

import unpoolx
from unpoolx import data
from unpoolx.commands.main import run_command


def test_the_sheet_shows_what_the_best_checkpoint_predicts(finished_run):
    source = data.create("scenes", size=[32, 48], val_images=5)
    classes = unpoolx.predict(finished_run, source.split("val").image(0))
    third_row = np.array(Image.open(finished_run / "predictions.png"))[70:102, 2:50]
    assert (third_row == np.array(source.class_colours)[classes]).mean() > 0.99


def test_the_curves_follow_a_longer_run_but_replace_no_edit(train, refusal, tmp_path):
    curves = train(tmp_path) / "curves.png"
    first = np.array(Image.open(curves))
    run_command("train", [f"resume={tmp_path}", "trainer.max_steps=6"])
    assert (np.array(Image.open(curves)) != first).any()
    Image.fromarray(first).save(curves)
    last = (tmp_path / "last.pt").read_bytes()
    assert "curves.png" in refusal("train", f"resume={tmp_path}", "trainer.max_steps=8")
    assert (tmp_path / "last.pt").read_bytes() == last
