"""Per-image scores, flip averaging and the choice of checkpoint, recounted from masks."""

import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import f1_score

import unpoolx
from unpoolx import data
from unpoolx.commands.main import run_command
from unpoolx.engine import per_image
from unpoolx.tasks.tiles import TiledModel, Tiling

SPLIT = data.create("scenes", size=[32, 48], test_images=7).split("test")


def read(table):
    with table.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def dice(truth, prediction):
    truth, prediction = np.asarray(truth), np.asarray(prediction)
    pair = truth[truth != 255], prediction[truth != 255]
    return f1_score(*pair, labels=range(7), average=None, zero_division=np.nan)


def test_dice_recounted_from_predicts_masks_is_evals(finished_run, tmp_path, monkeypatch):
    shown, save = [], per_image._save_sheet
    monkeypatch.setattr(per_image, "WORST", 3)
    monkeypatch.setattr(per_image, "_save_sheet", lambda *a: (shown.extend(a[1]), save(*a)))
    table = tmp_path / "a [1], b.csv"
    keys = [f"checkpoint={finished_run}", "batch_size=1", f"out={tmp_path / 'scores.json'}"]
    run_command("eval", [*keys, f"per_image={table}"])
    scores, rows = json.loads((tmp_path / "scores.json").read_text()), read(table)

    masks = unpoolx.predict(finished_run, [SPLIT.image(k) for k in range(7)])
    truths = [SPLIT.mask(k).numpy() for k in range(7)]
    assert [each["dice"] for each in scores["classes"]] == pytest.approx(dice(truths, masks))
    assert [row["image"] for row in rows] == list("0123456")
    for row, truth, mask in zip(rows, truths, masks, strict=True):
        ours = [float(row[f"dice/{each['name']}"] or "nan") for each in scores["classes"]]
        assert ours == pytest.approx(dice(truth, mask), nan_ok=True)
        assert float(row["mean_dice"]) == pytest.approx(np.nanmean(ours))
    assert np.mean([float(r["boundary_f1"]) for r in rows]) == pytest.approx(scores["boundary_f1"])

    worst = sorted(rows, key=lambda row: float(row["mean_dice"]))[:3]
    assert [title.partition(":")[0] for title, _ in shown] == [row["image"] for row in worst]
    assert torch.equal(shown[0][1]["image"], SPLIT.image(int(worst[0]["image"])))
    assert len(Image.open(tmp_path / "a [1], b-worst.png").getcolors(10**6)) > 8


def test_rows_keep_their_order_in_batches(finished_run, tmp_path):
    for size in (1, 3):
        table = tmp_path / f"{size}.csv"
        unpoolx.evaluate(finished_run, per_image=table, batch_size=size, boundary_f1=False)
    single, batched = ([float(r["miou"]) for r in read(tmp_path / f"{n}.csv")] for n in (1, 3))
    assert batched == pytest.approx(single, abs=2e-3)


def test_empty_masks_and_names_that_a_spreadsheet_would_run():
    def row(name, right, true, predicted):
        source = SimpleNamespace(class_names="ab", background_class=0)
        return per_image._row(name, {"counts": torch.tensor([right, true, predicted])}, source)

    assert row("x", [9, 0], [9, 0], [9, 0])["dice/b"] is None
    assert row("x", [8, 0], [9, 0], [8, 1])["dice/b"] == 0
    void = row("=1+1\udcff.png", [0, 0], [0, 0], [0, 0])
    assert void.pop("image") == "./=1+1\\udcff.png" and set(void.values()) == {None}


@pytest.mark.parametrize(
    ("flips", "copies"),
    [("horizontal", [(), (3,)]), ("vertical", [(), (2,)]), ("both", [(), (2,), (3,), (2, 3)])],
)
def test_flips_average_probabilities(finished_run, flips, copies):
    model, images = unpoolx.load(finished_run), torch.stack([SPLIT.image(k) for k in range(7)])
    with torch.no_grad():
        total = sum(model(images.flip(axes) / 255).softmax(1).flip(axes) for axes in copies)
    expected = dice(torch.stack([SPLIT.mask(k) for k in range(7)]), total.argmax(1))
    scores, plain = (
        unpoolx.evaluate(finished_run, flips=each, boundary_f1=False) for each in (flips, "auto")
    )
    assert [each["dice"] for each in scores["classes"]] == pytest.approx(expected, abs=3e-3)
    assert scores["flips"] == flips and "flips" not in plain
    assert plain["classes"] != scores["classes"]


@torch.no_grad()
def test_with_flips_a_sampling_model_mirrors_its_classes_and_uncertainty():
    model = unpoolx.models.create("bayesian_segnet", num_classes=3, basic=True, width=0.125).eval()
    tiled, image = TiledModel(model, Tiling(64, 0), 2, flips="horizontal"), SPLIT.image(0)
    planes = tiled.segment(image, (32, 48))
    assert planes[1].any() and torch.equal(planes, tiled.segment(image.flip(2), (32, 48)).flip(2))


@pytest.mark.parametrize("monitor", ["mean_precision", "dice/road"])
def test_any_score_chooses_the_checkpoint(train, tmp_path, monitor):
    run = train(tmp_path, f"task.monitor={monitor}", "trainer.validate_every=1")
    metrics = json.loads((run / "metrics.json").read_text())
    best = metrics["best"]
    assert best[monitor] == max(entry[monitor] for entry in metrics["history"]) > 0
    if monitor == "dice/road":
        assert best[monitor] == next(c["dice"] for c in best["classes"] if c["name"] == "road")


def test_mistakes(finished_run, tiny, refusal, tmp_path):
    for key, message in {
        f"per_image={finished_run / 'best.pt'}": "ends in .csv",
        "flips=true": "horizontal",
    }.items():
        assert message in refusal("eval", f"checkpoint={finished_run}", key)
    same = [f"{key}={tmp_path / 'a.csv'}" for key in ("out", "per_image")]
    assert "per_image= writes" in refusal("eval", f"checkpoint={finished_run}", *same)
    monitors = {"dice/raod": "Did you mean 'road'", "dice": "mean_dice"}
    for monitor, message in (monitors | {"foreground_dice": "is called background"}).items():
        assert message in refusal("train", *tiny, f"run_dir={tmp_path}", f"task.monitor={monitor}")


def test_a_line_break_in_a_name_stays_in_its_cell(finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr(type(SPLIT), "image_name", lambda _, index: f"a\r{index}")
    unpoolx.evaluate(finished_run, per_image=tmp_path / "a.csv", boundary_f1=False)
    assert [row["image"] for row in read(tmp_path / "a.csv")] == [f"a\r{k}" for k in range(7)]
