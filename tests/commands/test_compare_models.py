"""Comparisons across models and folds."""

import csv
import json
import shutil
import statistics

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from PIL import Image

import unpoolx
from unpoolx import data
from unpoolx.commands.main import run_command
from unpoolx.comparison import costs
from unpoolx.comparison.markup import latex_text, markdown_text

CLASS = "$a_b$ & 5%|c"


@pytest.fixture(scope="module", autouse=True)
def brief_timing():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "ENOUGH_SECONDS", 0)
        yield


@pytest.fixture(scope="module")
def settings(tiny, tmp_path_factory):
    root, random = tmp_path_factory.mktemp("spots") / "${x}", np.random.default_rng(0)
    for name in ("images", "masks"):
        (root / name).mkdir(parents=True)
    for number in range(6):
        mask = np.kron(random.permutation(16).reshape(4, 4) < 3, np.ones((4, 4))).astype(np.uint8)
        image = random.integers(100, size=(16, 16, 3), dtype=np.uint8) + 150 * mask[..., None]
        Image.fromarray(image).save(root / "images" / f"{number}.png")
        Image.fromarray(mask).save(root / "masks" / f"{number}.png")
    own = ["data=folder", f"data.root={root}", f"data.classes=[ground,'{CLASS}']", "data.folds=2"]
    own += [
        "trainer.max_steps=8",
        "optim.lr=0.02",
        "model.width=0.125",
        f"task.monitor='dice/{CLASS}'",
    ]
    return [each for each in tiny if each.startswith("trainer.")] + own


@pytest.fixture(scope="module")
def command(settings):
    return [*settings, "models=[{name:unet,width:0.0625},{name:segnet_basic,decoder:zero}]"]


@pytest.fixture(scope="module")
def compared(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    run_command("compare", [*command, f"run_dir={folder}"])
    return folder


def table(folder):
    with (folder / "comparison.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_each_fold_is_the_run_that_train_gives(compared, settings, tmp_path):
    own = ["model=unet", "model.width=0.0625", "data.fold=1", f"run_dir={tmp_path}"]
    run_command("train", [*settings, *own])
    runs = compared / "unet" / "transpose" / "fold_1" / "seed_0", tmp_path
    torch.testing.assert_close(*(unpoolx.load(run).state_dict() for run in runs), rtol=0, atol=0)


def test_all_three_tables_sum_up_the_folds(compared):
    _, basic = table(compared)
    assert [basic[key] for key in ("model", "decoder", "folds", "seeds")] == [
        *("segnet_basic", "zero", "2", "1")
    ]
    runs = sorted(compared.glob("segnet_basic/*/fold_*/seed_0"))
    scores = [unpoolx.evaluate(run, split="val") for run in runs]
    by_case = statistics.mean(each["case_dice"] for each in scores)
    assert float(basic["case_dice_mean"]) == pytest.approx(by_case)
    dice = [each["classes"][1]["dice"] for each in scores]
    mean, spread = statistics.mean(dice), statistics.stdev(dice)
    assert spread > 0
    assert float(basic[f"dice/{CLASS}_mean"]) == pytest.approx(mean)
    assert float(basic[f"dice/{CLASS}_std"]) == pytest.approx(spread)
    seconds = [json.loads((run / "metrics.json").read_text())["seconds"] for run in runs]
    assert float(basic["training_minutes"]) == pytest.approx(sum(seconds) / 120)
    assert int(basic["parameters"]) == sum(p.numel() for p in unpoolx.load(runs[0]).parameters())

    markdown, latex = ((compared / f"comparison.{end}").read_text("utf-8") for end in ("md", "tex"))
    assert r"| Model | Dice (\$a_b\$ \& 5%\|c) % |" in markdown
    assert f"| segnet_basic | {100 * mean:.1f} ± {100 * spread:.1f} |" in markdown
    assert "| Case Dice % |" in markdown
    assert "folds [0, 1] of 2" in markdown and "flatters" in markdown
    assert r"Model & Dice (\$a\_b\$ \& 5\%\textbar{}c) \% &" in latex
    assert rf"segnet\_basic & {100 * mean:.1f} $\pm$ {100 * spread:.1f} &" in latex
    assert len({line.count(" & ") for line in latex.splitlines() if line.endswith(r"\\")}) == 1


def test_it_resumes_and_takes_more_models(compared, command, tmp_path):
    folder = shutil.copytree(compared, tmp_path / "again")
    shutil.rmtree(folder / "unet" / "transpose" / "fold_1")
    kept = folder / "unet" / "transpose" / "fold_0" / "seed_0" / "last.pt"
    written = kept.stat().st_mtime_ns
    with pytest.raises(SystemExit):
        run_command("compare", [*command, f"run_dir={folder}", "trainer.max_minutes=1e-9"])
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "mine.yaml").write_text("name: segnet_basic\nwidth: 1.0\nbias: false\n")
    more = ["models=[{name:unet,width:0.0625},mine]", f"run_dir={folder}"]
    run_command("compare", ["--config-dir", str(tmp_path), *command, *more])
    unet, mine = table(folder)
    assert (unet["miou_mean"], mine["model"]) == (table(compared)[0]["miou_mean"], "mine")
    assert kept.stat().st_mtime_ns == written


def test_one_fold_of_each_model_and_decoder_that_stops_early(settings, tmp_path, capsys):
    keys = ["models=[segnet_basic]", "decoders=[zero,nearest]", "data.fold=1", "seeds=[0]"]
    stalling = ["optim.lr=1e-30", "trainer.max_steps=9", "trainer.validate_every=1"]
    command = [*settings, *keys, *stalling, "trainer.patience=1", f"run_dir={tmp_path}"]
    for finished in (0, 2):
        run_command("compare", command)
        assert capsys.readouterr().out.count("is finished") == finished
    runs = list(tmp_path.glob("*/*/*/seed_0"))
    assert [(run.parent.name, torch.load(run / "last.pt")["step"]) for run in runs] == [
        ("fold_1", 2)
    ] * 2
    assert "| segnet_basic (nearest) |" in (tmp_path / "comparison.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("mistakes", "message"),
    [
        (["models=[unet,unnet]"], "Did you mean 'unet'"),
        (["models=[unet,unet]"], "different values"),
        (["models=[unet,{name:enet,widht:1}]"], "Did you mean 'width'"),
        (["models=[unet,{name:enet,width:17}]"], "above the limit"),
        (["models=[unet,enet]", "model.pretrained=vgg16"], "For enet"),
        (["models=[unet,fcn]", "decoders=[switch]"], "keeps no switches"),
        (["models=[unet,swwae]"], "different tasks or data"),
        (["models=[unet]", "model=enet"], "not both"),
    ],
)
def test_mistakes_are_refused_before_training(refusal, tmp_path, mistakes, message):
    assert message in refusal("compare", *mistakes, f"run_dir={tmp_path / 'runs'}")
    assert not (tmp_path / "runs").exists()


def test_a_comparison_of_release_0_1_opens_and_takes_another_decoder(tiny, tmp_path):
    command = [*tiny, "seeds=[0]", f"run_dir={tmp_path}"]
    run_command("compare", [*command, "decoders=[zero]"])
    run = tmp_path / "zero" / "seed_0"
    config = OmegaConf.load(run / "config.yaml")
    later = {"task": "loss loss_weights flips", "trainer": "ema patience compile"}
    for section, keys in (later | {"augment": "rotate vertical_flip foreground"}).items():
        for key in keys.split():
            del config[section][key]
    OmegaConf.save(config, run / "config.yaml")
    for file in ("test_scores.json", "metrics.json"):
        new = ("dice", "precision", "mean_dice", "mean_precision", "stopped_early")
        old = json.loads(
            (run / file).read_text(),
            object_hook=lambda d, new=new: {key: d[key] for key in d if key not in new},
        )
        (run / file).write_text(json.dumps(old))
    (run / "record.json").unlink()
    (run / "last.pt").unlink()  # so that it cannot be trained
    before = {file: file.read_bytes() for file in run.iterdir()}
    best = (run / "best.pt").rename(tmp_path / "aside.pt")
    for decoders, is_rescored in (("[zero,nearest]", False), ("[nearest,zero]", True)):
        if is_rescored:
            best.rename(run / "best.pt")
        run_command("compare", [*command, f"decoders={decoders}"])
        assert [("miou_mean" in row, "mean_dice_mean" in row) for row in table(tmp_path)] == [
            (True, is_rescored)
        ] * 2
    assert before == {file: file.read_bytes() for file in before}


def test_names_stay_text():
    assert markdown_text("<b>_x_ [a](b)\n*c*") == r"\<b>\_x\_ [a]\(b) \*c\*"
    assert latex_text("β-cell\x7fΩ") == r"$\beta$-cell $\Omega$"
    assert latex_text(r"\input{x}~#") == r"\textbackslash{}input\{x\}\textasciitilde{}\#"


def test_crackforests_folds_share_out_train_and_val_and_keep_test():
    usual = data.create("crackforest").numbers
    folds = [data.create("crackforest", folds=3, fold=k).numbers for k in range(3)]
    pooled = sorted(usual["train"] + usual["val"])
    assert sorted(number for fold in folds for number in fold["val"]) == pooled
    for fold in folds:
        assert (sorted(fold["train"] + fold["val"]), fold["test"]) == (pooled, usual["test"])
    for keys in ({"folds": 1}, {"folds": 3, "fold": 3}, {"fold": 1}):
        with pytest.raises(unpoolx.UserError, match=r"data\.fold"):
            data.create("crackforest", **keys)
