import json
from pathlib import Path

import pytest
import torch

import unpoolx
from unpoolx.commands.main import run_command

ROOT = Path(__file__).parents[1]
SHIPPED = sorted(file.stem for file in (ROOT / "weights").glob("*.pt"))


@pytest.fixture
def zoo_page(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import zoo_page

    return zoo_page


def test_published_tables_are_those_of_the_result_files(zoo_page):
    text = "".join(page.read_text("utf-8") for page in zoo_page.PAGES)
    assert text.count("<!-- results:") == len(zoo_page.BLOCKS)
    assert zoo_page.filled(text) == text, "run scripts/zoo_page.py"


def test_every_result_file_has_its_row(zoo_page):
    assert {file.stem for file in (ROOT / "results" / "runs").glob("*.json")} <= set(zoo_page.ROWS)


def test_each_recipe_is_still_the_one_that_was_run(zoo_page):
    for name, row in zoo_page.ROWS.items():
        if result := zoo_page.read_result(name):
            assert row.departures(result["config"]) == [], name
            assert result.get("comparison", result.get("scores"))["split"] == "test"
            if row.compares:
                decoders = [each["decoder"] for each in result["comparison"]["rows"]]
                plan = row.config()
                assert (decoders, result["seeds"]) == (plan["decoders"], plan["seeds"])


def test_each_shipped_file_is_small_and_holds_its_run(zoo_page):
    assert sorted(name for name, _, _ in zoo_page.shipped()) == SHIPPED
    for name, _, result in zoo_page.shipped():
        file = ROOT / "weights" / f"{name}.pt"
        saved = torch.load(file, weights_only=True)
        assert file.stat().st_size < 4_000_000
        assert (saved["recipe"], saved["test_scores"]) == (result["config"], result["scores"])
        assert "non-commercial" in saved["terms"]


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_weights_score_as_published(zoo_page, real_data, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    root = f"data.root={real_data / 'camvid'}"
    run_command("eval", [f"checkpoint={name}", root, "boundary_f1=false", "out=scores.json"])
    scores, published = json.loads(Path("scores.json").read_text()), zoo_page.read_result(name)
    for score in ("miou", "class_accuracy", "global_accuracy"):
        assert scores[score] == pytest.approx(published["scores"][score], abs=2e-4)


def test_weights_ship_in_half_precision_with_no_local_path(zoo_page, finished_run, tmp_path):
    import reproduce

    config = {"data": {"root": str(tmp_path)}, "init": str(tmp_path / "start.pt")}
    reproduce.ship(finished_run, tmp_path / "small.pt", reproduce.portable(config))
    saved = torch.load(tmp_path / "small.pt", weights_only=True)
    assert saved["recipe"] == {"data": {"root": None}, "init": "start.pt"}
    assert saved["weights"]["classifier.weight"].dtype == torch.float16
    assert saved["weights"]["encoder.0.blocks.0.norm.norm.running_var"].dtype == torch.float32
    states = (unpoolx.load(each).state_dict() for each in (tmp_path / "small.pt", finished_run))
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-6)


@pytest.fixture
def reproduce(zoo_page, tiny, tmp_path, monkeypatch):
    """Runs the script with two tiny rows, and records them under `tmp_path`."""
    import reproduce

    rows = {
        "one": zoo_page.ZooRow("camvid", "", " ".join(tiny), ships=True),
        "other": zoo_page.ZooRow("camvid", "", " ".join([*tiny, "decoder=zero"])),
    }
    for name, value in {"ROWS": rows, "ROOT": tmp_path, "RESULTS": tmp_path}.items():
        monkeypatch.setattr(reproduce, name, value)
    monkeypatch.setattr(zoo_page, "PAGES", ())
    monkeypatch.setattr("machine.__file__", str(tmp_path / "scripts" / "machine.py"))  # no git here
    (tmp_path / "weights").mkdir()

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["reproduce.py", *arguments, f"--run-dir={tmp_path}/run"])
        reproduce.main()
        return json.loads((tmp_path / f"{arguments[0]}.json").read_text())

    return run


def test_a_row_is_recorded_when_finished_with_the_circumstances_of_its_run(reproduce, tmp_path):
    with pytest.raises(SystemExit, match="not finished"):
        reproduce("one", "trainer.max_minutes=1e-9", "--busy")
    assert not list((tmp_path / "weights").iterdir())
    result = reproduce("one", "trainer.max_minutes=null")
    assert (result["steps"], result["busy_machine"], result["commit"]) == (4, True, "unknown")
    assert torch.load(tmp_path / "weights" / "one.pt")["test_scores"] == result["scores"]
    assert reproduce("one") == result
    with pytest.raises(SystemExit, match=r"another run.*decoder\.name from switch to zero"):
        reproduce("other")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.max_steps=2", "use train.py"),
        ("run_dir=elsewhere", "use --run-dir"),
        ("model.pretrained=null", "for a file of the weights"),
    ],
)
def test_what_would_make_a_row_another_run_is_refused(reproduce, tmp_path, override, message):
    with pytest.raises(SystemExit, match=message):
        reproduce("one", override)
    assert not (tmp_path / "run").exists()


def test_a_refused_row_changes_no_file(reproduce, tmp_path):
    with pytest.raises(SystemExit, match="not finished"):
        reproduce("one", "trainer.max_minutes=1e-9")
    before = {file: file.read_bytes() for file in (tmp_path / "run").iterdir()}
    with pytest.raises(SystemExit, match="reads no files"):
        reproduce("one", "data.root=nowhere", "--busy")
    assert {file: file.read_bytes() for file in (tmp_path / "run").iterdir()} == before
