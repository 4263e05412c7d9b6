"""The commands of docs/baselines.md, and the one that check-data recommends, with short runs."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf
from PIL import Image

from unpoolx.commands.main import run_command
from unpoolx.comparison import costs

PAGE = Path(__file__).parents[2] / "docs" / "baselines.md"
SHORT = ["trainer.max_steps=1", "trainer.batch_size=2", "trainer.batch_norm_batches=1"]
SHORT += ["trainer.device=cpu", "trainer.workers=0", "augment.crop=[32,32]", "model.width=0.0625"]
OFFLINE = "model.pretrained=false"


@pytest.fixture
def make_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(name):
        random = np.random.default_rng(0)
        for role in ("images", "masks"):
            Path(name, role).mkdir(parents=True)
        for number in range(10):
            mask = np.zeros((24, 32), np.uint8)
            mask[number : number + 4] = 255
            image = random.integers(128, size=(24, 32, 3), dtype=np.uint8) + mask[..., None] // 2
            Image.fromarray(image).save(f"{name}/images/{number}.png")
            Image.fromarray(mask).save(f"{name}/masks/{number}.png")

    return make


def test_the_page_leads_from_a_folder_to_the_table(make_folder, monkeypatch, capsys):
    make_folder("cracks")
    monkeypatch.setattr(costs, "ENOUGH_SECONDS", 0)
    blocks = PAGE.read_text("utf-8").replace("\\\n", "").split("```")[1::2]
    more = {"train": [*SHORT, OFFLINE], "compare": [*SHORT, "data.fold=2"]}
    shutil.copytree("cracks/masks", "their_masks")
    for line in "".join(each.removeprefix("sh\n") for each in blocks).splitlines():
        _, command, *keys = shlex.split(line)
        capsys.readouterr()
        run_command(command, [*keys, *more.get(command, ())])

    def column(file, name):
        return [row[name] for row in csv.DictReader(Path(file).read_text("utf-8").splitlines())]

    tested = json.loads(Path("runs/mine/splits.json").read_text())["test"]
    assert column("scores.csv", "image") == tested and len(tested) == 2
    header, _, mine, rival, _, about = capsys.readouterr().out.splitlines()
    assert header.endswith(
        "| Case Dice % | mIoU % | Boundary F1 % | HD95 | Missed | Surface Dice % |"
    )
    dice = json.loads(Path("scores/mine.json").read_text())["foreground_dice"]
    assert mine.startswith(f"| mine | {100 * dice:.1f} |")
    assert rival == "| rival | 100.0 | 100.0 | 100.0 | 100.0 | 0.00 | 0 | 100.0 |"
    assert about.startswith("On 2 images of the test split. HD95 is in pixels")
    assert column("runs/table/comparison.csv", "model") == ["unet", "segnet", "enet"]
    assert "on the test split" in Path("runs/table/comparison.tex").read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["eval", "predictions=cracks/masks", "split=val"], "scored on other images"),
        (["eval", "predictions=cracks/masks", "distances=true", "tolerance=2"], "in tolerance="),
        (["check-data"], "b.json holds no segmentation scores"),
    ],
)
def test_a_table_holds_only_scores_that_compare(make_folder, refusal, command, cause):
    make_folder("cracks")
    assert "must be a folder of the JSON files" in refusal("table", "input=scores")
    data = ["data=folder", "data.root=cracks", "data.test_fraction=0.2"]
    run_command("eval", [*data, "predictions=cracks/masks", "distances=true", "out=scores/a.json"])
    run_command(command[0], [*data, *command[1:], "out=scores/b.json"])
    assert cause in refusal("table", "input=scores")


@pytest.mark.parametrize("name", ["plain", "it's [1], é ${x}"])
def test_the_recommended_command_runs_as_printed(make_folder, capsys, name):
    make_folder(name)
    run_command("check-data", [f"data.root={name}", "data.val_fraction=0.3", "out=a.json"])
    (line,) = re.findall(r"unpoolx train (.*)", capsys.readouterr().out)
    assert name != "plain" or " data.root=plain " in line
    run_command("train", [*shlex.split(line), *SHORT, OFFLINE, "run_dir=run"])
    assert len(json.loads(Path("run/splits.json").read_text())["val"]) == 3
    assert json.loads(Path("run/metrics.json").read_text())["monitor"] == "mean_dice"


def test_the_recommendation_keeps_a_users_config_and_fits_the_crop(make_folder, capsys):
    make_folder("cracks")
    Image.new("RGB", (200, 30)).save("cracks/images/wide.png")
    Image.new("L", (200, 30)).save("cracks/masks/wide.png")
    Path("my configs/data").mkdir(parents=True)
    Path("my configs/data/mine.yaml").write_text("defaults: [folder]\nroot: cracks\n")
    run_command("check-data", ["--config-dir", "my configs", "data=mine"])
    (line,) = re.findall(r"unpoolx train (.*)", capsys.readouterr().out)
    short = [key for key in SHORT if not key.startswith("augment.crop")]
    run_command("train", [*shlex.split(line), *short, OFFLINE, "run_dir=run"])
    assert "images/wide.png" in json.loads(Path("run/splits.json").read_text())["train"]
    assert OmegaConf.load("run/config.yaml").augment.crop == [30, 128]
