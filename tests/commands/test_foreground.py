"""Where there is a background, eval and compare lead with the Dice of the other classes."""

import csv
import json

import numpy as np
import pytest
from sklearn.metrics import f1_score

import unpoolx
from tests.commands.test_held_out import folder, marked
from tests.data.mask_folders import build, create, grey, photo
from unpoolx.commands.main import run_command
from unpoolx.comparison import costs, figures
from unpoolx.engine import per_image

KEYS = "model=segnet_basic model.width=0.125 data=folder decoders=[zero,switch] seeds=[0,1] "
KEYS += "trainer.max_steps=1 trainer.batch_size=2 trainer.workers=0 trainer.device=cpu"
TEST = range(2, 7)


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    home = tmp_path_factory.mktemp("foreground")
    root = folder(home / "data", train=[0], val=[1], test=TEST)
    (root / "classes.txt").write_text("cat\nbackground\ndog")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "ENOUGH_SECONDS", 0)
        patch.setattr(figures, "_save", lambda *_: None)
        run_command("compare", [*KEYS.split(), f"data.root={root}", f"run_dir={home / 'runs'}"])
    return home / "runs"


def recounted(run, numbers):
    truth = np.ravel([marked(n) for n in numbers])
    prediction = np.ravel([unpoolx.predict(run, photo(n)) for n in numbers])
    return f1_score(truth, prediction, labels=[0, 2], average="macro")


def test_the_table_leads_with_it_and_gives_it_an_interval(compared):
    assert "| Decoder | Foreground Dice % | mIoU % |" in (compared / "comparison.md").read_text()
    zero, _ = json.loads((compared / "comparison.json").read_text())["rows"]
    expected = [recounted(compared / run, TEST) for run in zero["runs"]]
    assert zero["scores"]["foreground_dice"] == pytest.approx(expected, abs=3e-3)
    assert "switch" in zero["intervals"]["foreground_dice"]


def test_it_ranks_the_worst_images(compared, tmp_path, monkeypatch):
    shown, run = [], compared / "zero/seed_0"
    monkeypatch.setattr(per_image, "_save_sheet", lambda path, strips, *_: shown.extend(strips))
    unpoolx.evaluate(run, per_image=tmp_path / "each.csv", boundary_f1=False, workers=0)
    rows = csv.DictReader((tmp_path / "each.csv").read_text().splitlines())
    dice = [float(row["foreground_dice"]) for row in rows]
    assert dice == pytest.approx([recounted(run, [n]) for n in TEST], abs=3e-3)
    titles = [title.partition(": ")[2] for title, _ in shown]
    assert titles == [f"foreground Dice {each:.3f}" for each in sorted(dice)]


def test_of_two_classes_with_other_names_the_background_is_black(tmp_path):
    table = "crack,255,255,255\nroad,0,0,0"
    root = build(tmp_path, lambda mask: grey(0, 255, 255)(mask).convert("RGB"), table=table)
    source = create(root)
    assert (source.class_names, source.background_class) == (["crack", "road"], 1)
