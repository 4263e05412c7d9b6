import json
import re
from pathlib import Path

import pytest
import torch

from unpoolx.commands.main import run_command
from unpoolx.zoo import records, table1
from unpoolx.zoo.records import read_result
from unpoolx.zoo.rows import ROWS, ZooRow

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


def test_every_result_file_has_its_row():
    assert {file.stem for file in (ROOT / "results" / "runs").glob("*.json")} <= set(ROWS)


def test_the_tables_follow_the_records(zoo_page, tmp_path, monkeypatch):
    def names(block):
        return re.findall(r"\| `(\w+)`", zoo_page.BLOCKS[block]())

    result = read_result("own_enet_camvid")
    monkeypatch.setattr(records, "FOLDER", tmp_path)
    (tmp_path / "own_enet_camvid.json").write_text(json.dumps(result))
    assert names("headline") == ["own_enet_camvid"]
    unrun = "| ENet | **the paper's** | none | `paper_enet_camvid` | not run | not run (68.3) |"
    assert unrun in zoo_page.BLOCKS["camvid"]()

    row = ZooRow("camvid", "SegNet", "", pretraining="ImageNet", samples=True)
    monkeypatch.setitem(ROWS, "own_segnet_camvid", row)
    result["weight_averaging"] = result["scores"] | {"miou": 0.25}
    (tmp_path / "own_segnet_camvid.json").write_text(json.dumps(result))
    averaged = "| SegNet, weight averaging | ours | **ImageNet** | `own_segnet_camvid` | 87.9 |"
    assert f"{averaged} 76.4 | 25.0 |" in zoo_page.BLOCKS["camvid"]()


def test_each_recorded_comparison_gets_a_table_and_the_others_are_named(
    zoo_page, tmp_path, monkeypatch
):
    result = read_result("decoders_camvid_full")
    for row, dice in zip(result["comparison"]["rows"], (0.7, 0.6, 0.5, 0.4, 0.3), strict=True):
        row["scores"]["dice/crack"] = [dice] * 3
    for row, ends in zip(
        result["comparison"]["rows"][1:3], [(-0.15, -0.05), (-0.5, 0.1)], strict=True
    ):
        row["intervals"] = {"dice/crack": {"switch": ends}}
    monkeypatch.setattr(records, "FOLDER", tmp_path)
    (tmp_path / "decoders_crackforest.json").write_text(json.dumps(result))
    tables, unrun = zoo_page.BLOCKS["decoders"]().split("**Not run:**")
    assert re.findall("### (.*)", tables) == ["SegNet-Basic on CrackForest"]
    assert (
        "| Decoder | Dice (crack) % | Against switch | Boundary F1 % | Against switch |" in tables
    )
    assert "| switch | 70.0 ± 0.0 |  | 33.9 ± 0.4 |  |" in tables
    assert "| zero | 60.0 ± 0.0 | **-10.0** (-15.0 to -5.0) | 31.2 ± 0.1 | -2.7 |" in tables
    assert "| dense_transpose | 50.0 ± 0.0 | -20.0 (-50.0 to 10.0) |" in tables
    assert "`decoders_camvid_full`" in unrun
    assert "`decoders_crackforest`" not in unrun
    answer = "| Dice (crack) % | 70.0 | **-10.0** (-15.0 to -5.0) | -20.0 (-50.0 to 10.0) |"
    assert answer in zoo_page.BLOCKS["decoder_answer"]()


def test_a_comparison_is_described_stage_by_stage(zoo_page, tmp_path, monkeypatch):
    result = read_result("decoders_camvid_resnet18")
    first = {"augment": {"crop": [64, 96]}, "optim": {"lr": 0.5}, "trainer": {"max_steps": 30}}
    result["config"]["first_stage"] = first
    monkeypatch.setattr(records, "FOLDER", tmp_path)
    (tmp_path / "decoders_camvid_resnet18.json").write_text(json.dumps(result))
    text = zoo_page.BLOCKS["decoders"]()
    assert "and 30 steps of 4 crops of 64x96, then 1,000 steps of 4 crops of 160x192." in text
    assert "All share the rate 0.5, then 0.002, with no search." in text


def test_switch_skip_is_set_against_skip(zoo_page, tmp_path, monkeypatch):
    result = read_result("decoders_camvid_full")
    rows = result["comparison"]["rows"]
    joined = {"decoder": "switch_skip", "name": "switch_skip"}
    joined["scores"] = rows[-1]["scores"] | {"miou": [0.6] * 3}
    joined["intervals"] = {"miou": {"skip": (0.05, 0.15)}, "boundary_f1": {"skip": (-0.01, 0.01)}}
    rows.append(rows[-1] | joined)
    monkeypatch.setattr(records, "FOLDER", tmp_path)
    (tmp_path / "decoders_camvid_resnet18.json").write_text(json.dumps(result))
    gaps = "is **+9.7** (5.0 to 15.0) in mIoU and +0.0 (-1.0 to 1.0) in Boundary F1."
    assert gaps in zoo_page.BLOCKS["decoders"]()


def test_table_1_stands_beside_the_papers_with_a_verdict_on_each_finding(
    zoo_page, tmp_path, monkeypatch
):
    result = read_result("decoders_camvid_full")
    rows = {}
    for name, network in table1.NETWORKS.items():
        scores = {score: [each + 0.1] * 3 for score, each in network.published.items()}
        rows[name] = result["comparison"]["rows"][0] | {"name": name, "scores": scores}
    # The best two swap places: 1 - 6 * 2 / (8 * 63).
    rows["segnet_basic_encoder_addition"]["scores"]["miou"] = [0.7] * 3
    rows["segnet_basic_encoder_addition"]["intervals"] = {"miou": {"segnet_basic": (0.1, 0.2)}}
    rows["fcn_basic"]["intervals"] = {"miou": {"fcn_basic_no_addition": (-0.01, 0.07)}}
    rows["segnet_basic"]["intervals"] = {"miou": {"segnet_basic_bilinear": (-0.2, -0.1)}}
    result["comparison"]["rows"] = list(rows.values())
    monkeypatch.setattr(records, "FOLDER", tmp_path)
    (tmp_path / "segnet_table1.json").write_text(json.dumps(result))
    page = zoo_page.BLOCKS["table1"]()
    assert "| SegNet-Basic | 92.7 ± 0.0 (82.7) | 72.0 ± 0.0 (62.0) | 57.7 ± 0.0 (47.7) |" in page
    assert "| Spearman's rank correlation | 1.00 | 1.00 | 0.98 | 1.00 |" in page
    assert "over SegNet-Basic | +0.8 | **+12.3** (10.0 to 20.0) | holds |" in page
    assert "| +3.2 | +3.2 (-1.0 to 7.0) | unresolved |" in page
    assert "(-20.0 to -10.0) | reversed |" in page
    assert "**Not run:** Table 1 by its own recipe" in page


def test_the_labels_table_has_the_paired_t_interval(zoo_page, tmp_path, monkeypatch):
    errors = {"100_what_where": [0.04, 0.05, 0.03], "100_labels_alone": [0.05, 0.07, 0.06]}
    result = {"conditions": {name: {"error_rate": each} for name, each in errors.items()}}
    monkeypatch.setattr(records, "FOLDER", tmp_path)
    (tmp_path / "swwae_labels.json").write_text(json.dumps(result))
    # The gaps are 1, 2 and 3, and t with two degrees of freedom is 4.303.
    line = "| 100 | labels alone | 6.00 ± 1.00 | +2.00 (-0.48 to 4.48) |"
    assert line in zoo_page.BLOCKS["labels"]()


def test_each_recipe_is_still_the_one_that_was_run():
    for name, row in ROWS.items():
        result = read_result(name)
        if row.conditions and result:
            assert list(result["conditions"]) == list(row.conditions)
            for condition, runs in result["conditions"].items():
                assert row.condition(condition, 0).departures(runs["config"]) == [], condition
                assert len(runs[row.score]) == row.draws
            continue
        config = result["config"] if result else row.config()
        assert config["data"]["name"] == row.data, name
        assert bool(config["model"].get("pretrained") or row.init) == bool(row.pretraining), name
        if result:
            assert row.departures(result["config"]) == [], name
            plan, split = row.config(), result.get("comparison", result.get("scores"))["split"]
            assert split == ("val" if row.section == "controls" else "test"), name
            if row.compares:
                names = [each.get("name", each["decoder"]) for each in result["comparison"]["rows"]]
                assert names == (plan["models"] or plan["decoders"])
                assert result["seeds"] == plan["seeds"]


def test_a_generators_row_names_just_the_pictures_that_it_draws():
    for name, row, _ in records.rows_of("generator"):
        files = records.FOLDER.glob(f"{name}_*.png")
        assert {file.stem.removeprefix(f"{name}_") for file in files} == set(row.pictures)


def test_each_camvid_row_keeps_its_pictures_and_the_confusion_behind_its_scores():
    for name, row, result in records.rows_of("camvid"):
        if result:
            confusion = torch.tensor(result["confusion"]).double()
            right = confusion.diagonal()
            miou = (right / (confusion.sum(0) + confusion.sum(1) - right)).mean().item()
            assert miou == pytest.approx(result["scores"]["miou"], abs=1e-6), name
            for kind in row.pictures:
                assert (records.FOLDER / f"{name}_{kind}.png").exists(), name


@pytest.mark.parametrize("folder", sorted(ROOT.glob("results/comparisons/*")), ids=lambda p: p.name)
def test_a_comparisons_runs_are_of_its_recipe_and_give_its_table(folder):
    row, result = ROWS[folder.name], read_result(folder.name)
    files = sorted(folder.rglob("record.json"))
    runs = {file.parent: json.loads(file.read_text("utf-8")) for file in files}
    assert runs
    for path, run in runs.items():
        config = run["config"]
        if path.parent.name.startswith("steps_"):  # a run of the search is shorter
            config["trainer"]["max_steps"] = row.config()["trainer"]["max_steps"]
        assert row.departures(config) == [], path
    for each in result["comparison"]["rows"] if result else ():
        split = result["comparison"]["split"]
        scores = [runs[folder / name]["scores"][split]["miou"] for name in each["runs"]]
        assert scores == each["scores"]["miou"]


def test_each_shipped_file_is_small_and_holds_its_run():
    assert sorted(name for name, row in ROWS.items() if row.ships) == SHIPPED
    for name in SHIPPED:
        file, result = ROOT / "weights" / f"{name}.pt", read_result(name)
        saved = torch.load(file, weights_only=True)
        assert file.stat().st_size < 4_000_000
        assert (saved["recipe"], saved["test_scores"]) == (result["config"], result["scores"])
        assert "non-commercial" in saved["terms"]


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_weights_score_as_published(real_data, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    root = f"data.root={real_data / 'camvid'}"
    run_command("eval", [f"checkpoint={name}", root, "boundary_f1=false", "out=scores.json"])
    scores, published = json.loads(Path("scores.json").read_text()), read_result(name)
    for score in ("miou", "class_accuracy", "global_accuracy"):
        assert scores[score] == pytest.approx(published["scores"][score], abs=2e-4)
