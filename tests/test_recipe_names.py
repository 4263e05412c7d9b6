import json
from pathlib import Path

import pytest

import unpoolx
from unpoolx.api.config import compose, experiment_aliases, recipe_of
from unpoolx.checkpoints import checkpoint
from unpoolx.commands.main import run_command
from unpoolx.engine.build import resolved
from unpoolx.engine.resuming import changes_to_result
from unpoolx.errors import UserError
from unpoolx.recipe_names import SHORT_FORMS
from unpoolx.zoo.rows import ROWS, ZooRow, row_name

ROOT = Path(__file__).parents[1]


def test_no_sixth_name_has_two_meanings():
    assert len(SHORT_FORMS) == 5
    recipes = {file.stem: file.stem for file in ROOT.glob("configs/experiment/*.yaml")}
    assert not {*SHORT_FORMS} & {*recipes, *ROWS}
    assert not recipes.keys() & experiment_aliases().keys()
    for name, recipe in (recipes | experiment_aliases()).items():
        if name in ROWS:
            assert f"experiment={recipe}" in ROWS[name].overrides
    for name, row in ROWS.items():
        assert not name.startswith("own_" if row.by_paper else "paper_")
        assert row_name(name) == name


@pytest.mark.parametrize("name", SHORT_FORMS)
def test_a_short_form_is_the_authors_experiment_and_our_row(name):
    short, full = ([f"experiment={each}"] for each in (name, f"paper_{name}"))
    assert compose("train", short) == compose("train", full)
    assert recipe_of(short) == recipe_of(full) == f"paper_{name}"
    assert row_name(name) == f"own_{name}"


def test_a_name_with_one_meaning_takes_its_own_prefix_alone():
    assert compose("train", ["experiment=paper_segnet_voc"]).data.name == "voc"
    assert not {"paper_small_set", "paper_swwae_mnist_semi"} & experiment_aliases().keys()
    for prefix, name in (("paper_", "segnet_voc"), ("own_", "small_set")):
        short, full = ([f"experiment={each}"] for each in (name, prefix + name))
        assert compose("train", short) == compose("train", full)
        assert recipe_of(short) == recipe_of(full) == prefix + name
    assert row_name("own_fcn_camvid") == "fcn_camvid"
    with pytest.raises(UserError):
        row_name("paper_fcn_camvid")


@pytest.mark.parametrize("chosen", [[], ["model=segnet"]])
def test_a_full_name_keeps_what_the_recipe_sets_for_one_model(chosen):
    config = compose("train", ["experiment=own_small_set", *chosen])
    assert config.model.width == 0.25
    assert config == compose("train", ["experiment=small_set", *chosen])


def test_shipped_weights_have_both_names():
    assert checkpoint.locate("enet_camvid") == checkpoint.locate("own_enet_camvid")
    configs = (compose("train", [f"init={name}"]) for name in ("enet_camvid", "own_enet_camvid"))
    assert changes_to_result(*map(resolved, configs)) == []


def test_a_run_prints_and_stores_the_full_names(tiny_keys, tmp_path, capsys):
    tiny_keys["data"]["name"], tiny_keys["model"] = "scenes", "segnet_basic"
    tiny_keys["trainer"] |= {"max_steps": 1, "accumulate": 1}
    tiny_keys["task"] = {"class_weights": None}
    name = "segnet_basic_camvid"
    run = unpoolx.train(experiment=name, init=name, run_dir=tmp_path / "run", **tiny_keys)
    assert f"Recipe: paper_{name}\n" in capsys.readouterr().out
    stored = checkpoint.read(run.folder / "last.pt")["training"]["config"]
    assert (stored["recipe"], stored["init"]) == (f"paper_{name}", f"own_{name}")


def test_a_folder_under_a_short_form_goes_on(tiny, tmp_path, monkeypatch, refusal):
    monkeypatch.chdir(tmp_path)
    for name in ("own_enet_camvid", "other"):
        monkeypatch.setitem(ROWS, name, ZooRow("controls", "", " ".join(tiny)))
    assert "not finished" in refusal("reproduce", "enet_camvid", "trainer.max_minutes=1e-9")
    run_command("reproduce", ["own_enet_camvid", "trainer.max_minutes=null"])
    (folder,) = Path("runs").iterdir()
    assert folder.name == "enet_camvid"

    result = (folder / "own_enet_camvid.json").rename(folder / "enet_camvid.json")
    assert json.loads(result.read_text())["steps"] == 4
    run_command("reproduce", ["own_enet_camvid"])
    assert not (folder / "own_enet_camvid.json").exists()
    assert "of own_enet_camvid" in refusal("reproduce", "other", f"run_dir={folder}")
