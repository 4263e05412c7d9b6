import csv
import json
import shutil
import statistics
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

import unpoolx
from unpoolx import data, tasks
from unpoolx.commands.main import run_command
from unpoolx.comparison import costs
from unpoolx.comparison.costs import Costs
from unpoolx.comparison.table import Row, findings, verdict


@pytest.fixture(scope="module", autouse=True)
def brief_timing():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "ENOUGH_SECONDS", 0)
        yield


@pytest.fixture(scope="module")
def command(tiny):
    return [*tiny, "trainer.validate_every=2", "decoders=[switch,transpose]", "seeds=[0,1]"]


@pytest.fixture(scope="module")
def compared(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    run_command("compare", [*command, f"run_dir={folder}"])
    return folder


def table(folder):
    with (folder / "comparison.csv").open() as file:
        return {row["decoder"]: row for row in csv.DictReader(file)}


def test_the_table_sums_up_runs_that_train_would_give(compared, finished_run):
    ours, alone = unpoolx.load(compared / "switch" / "seed_0"), unpoolx.load(finished_run)
    torch.testing.assert_close(ours.state_dict(), alone.state_dict(), rtol=0, atol=0)

    switch, transpose = table(compared).values()
    files = sorted(compared.glob("switch/seed_*/test_scores.json"))
    mious = [json.loads(file.read_text())["miou"] for file in files]
    assert float(switch["miou_mean"]) == pytest.approx(statistics.mean(mious))
    assert float(switch["miou_std"]) == pytest.approx(abs(mious[0] - mious[1]) / 2**0.5)
    assert 0 < float(switch["boundary_f1_mean"]) < 1
    # Eight maps at four levels: 2 bits a pooled value, and a 4x4 kernel a map.
    assert int(switch["passed_bytes"]) == 8 * (16 * 24 + 8 * 12 + 4 * 6 + 2 * 3) // 4
    assert int(transpose["passed_bytes"]) == 0
    assert int(transpose["parameters"]) - int(switch["parameters"]) == 4 * 8 * 16
    assert "(generated data)" in (compared / "comparison.md").read_text()
    for picture in ("scores.png", "outputs.png"):
        assert len(Image.open(compared / picture).getcolors(10**6)) > 8


def test_bytes_passed_are_those_of_one_pass_however_many_are_averaged():
    model = unpoolx.models.create("bayesian_segnet", basic=True, num_classes=7, width=0.125)
    task = tasks.create("segmentation", data.create("scenes", size=[32, 48]), flips="both")
    image = task.collate([task.evaluation_sample("val", 0)])
    passed = costs._passed_bytes(SimpleNamespace(model=model, task=task), image)
    assert passed == 8 * (16 * 24 + 8 * 12 + 4 * 6 + 2 * 3) // 4


def test_run_again_it_skips_what_is_finished_and_resumes_the_rest(compared, command, tmp_path):
    folder = shutil.copytree(compared, tmp_path / "again")
    shutil.rmtree(folder / "transpose" / "seed_1")
    finished = (folder / "switch" / "seed_0" / "test_scores.json").stat().st_mtime_ns
    with pytest.raises(SystemExit) as stopped:
        run_command("compare", [*command, f"run_dir={folder}", "trainer.max_minutes=1e-9"])
    assert stopped.value.code == 0
    assert torch.load(folder / "transpose" / "seed_1" / "last.pt")["step"] == 1
    run_command("compare", [*command, f"run_dir={folder}"])
    assert table(folder)["transpose"]["miou_mean"] == table(compared)["transpose"]["miou_mean"]
    assert (folder / "switch" / "seed_0" / "test_scores.json").stat().st_mtime_ns == finished


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("optim.lr=0.5", "trained with other settings"),
        ("decoders=[switch,zeros]", "Did you mean 'zero'"),
        ("seeds=[1,1]", "different values"),
        ("seed=3", "takes seeds="),
    ],
)
def test_mistakes_are_refused_before_training(compared, command, refusal, mistake, message):
    assert message in refusal("compare", *command, f"run_dir={compared}", mistake)


def test_data_may_move_but_another_folder_is_refused(tiny, tmp_path, refusal, capsys):
    for name in ("images", "masks"):
        (tmp_path / "old" / name).mkdir(parents=True)
        for number in range(5):
            picture = Image.new("L", (16, 16), number % 2)
            picture.putpixel((number, 0), 1 - number % 2)
            picture.save(tmp_path / "old" / name / f"{number}.png")
    old, new = tmp_path / "old", shutil.copytree(tmp_path / "old", tmp_path / "new")
    command = [each for each in tiny if not each.startswith("data.")]
    command += ["data=folder", "decoders=[zero]", "seeds=[0]", f"run_dir={tmp_path / 'runs'}"]
    run_command("compare", [*command, f"data.root={old}"])
    assert f"data.root from {old}" in refusal("compare", *command, f"data.root={new}")
    shutil.rmtree(old)
    run_command("compare", [*command, f"data.root={new}"])
    assert "is finished" in capsys.readouterr().out


def test_autoencoders_are_compared_by_their_error(tmp_path):
    model = ["model=swwae", "model.maps=[[4]]", "model.pooling=soft"]
    small = ["data.train_images=20", "data.val_images=4", "trainer.batch_size=2"]
    short = ["trainer.max_steps=2", "decoders=[switch,nearest]", "seeds=[0]", "split=val"]
    run_command("compare", [*model, *small, *short, f"run_dir={tmp_path}"])
    switch, nearest = table(tmp_path).values()
    assert 0 < float(nearest["rmse_mean"]) < 1
    # A soft switch is a row and a column in float32.
    assert [int(row["passed_bytes"]) for row in (switch, nearest)] == [4 * 14 * 14 * 8, 0]
    text = (tmp_path / "comparison.md").read_text()
    assert "best mean MSE" in text and "One seed shows no spread" in text


@pytest.mark.parametrize(
    ("choices", "width"),
    [
        ([], 0.25),
        (["model.width=1"], 1),
        (["experiment=own_decoders_camvid_full", "data=scenes"], 0.5),
    ],
)
def test_only_a_demo_is_narrowed(tiny, tmp_path, choices, width):
    bare = [each for each in tiny if not each.startswith("model.width")]
    short = ["trainer.max_steps=1", "decoders=[zero]", "seeds=[0]", f"run_dir={tmp_path}"]
    run_command("compare", [*bare, *short, *choices])
    assert unpoolx.load(tmp_path / "zero" / "seed_0").classifier.in_channels == 64 * width
    assert (f"at width {width}" in (tmp_path / "comparison.md").read_text()) == (width != 1)


def test_a_recipe_chooses_the_model(capsys):
    run_command("compare", ["experiment=enet_camvid", "--cfg", "job", "--package", "model"])
    assert "name: enet" in capsys.readouterr().out


def test_a_difference_is_clear_only_if_its_interval_leaves_out_zero():
    scores = {"near": [0.49], "best": [0.52], "far": [0.45]}
    rows = [Row(name, {"miou": each}, [], Costs(0, 0, 0, 0)) for name, each in scores.items()]
    rows[1].intervals = {"miou": {"near": (-0.01, 0.07), "far": (0.02, 0.12)}}
    assert verdict(rows, "miou", higher_is_better=True) == (
        "`best` has the best mean mIoU. Clearly behind it: `far` by 7.0 points (2.0 to 12.0)."
        " Behind it, but perhaps by chance: `near` by 3.0 points (-1.0 to 7.0)."
    )
    rows = [Row(name, {"mse": each}, [], Costs(0, 0, 0, 0)) for name, each in scores.items()][1:]
    rows[1].intervals = {"mse": {"best": (-0.12, -0.02)}}
    assert "Clearly behind it: `best` by 0.0700 (0.0200 to 0.120)" in verdict(rows, "mse", False)


def test_boundaries_get_a_verdict_of_their_own():
    scores = {
        "sharp": {"miou": [0.4, 0.6], "boundary_f1": [0.32, 0.33]},
        "smooth": {"miou": [0.7, 0.5], "boundary_f1": [0.26, 0.27]},
    }
    rows = [Row(name, each, [], Costs(0, 0, 0, 0)) for name, each in scores.items()]
    assert findings(rows, "miou", higher_is_better=True).splitlines()[:2] == [
        "- `smooth` has the best mean mIoU. Behind it: `sharp` by 10.0 points, in 1 of 2 seeds.",
        "- `sharp` has the best mean Boundary F1."
        " Behind it: `smooth` by 6.0 points, in 2 of 2 seeds.",
    ]


def test_a_spread_has_the_places_of_its_mean():
    row = Row("switch", {"mse": [0.00178, 0.00180, 0.00182]}, [], Costs(0, 0, 0, 0))
    assert row.cell("mse") == "0.00180 ± 0.00002"
