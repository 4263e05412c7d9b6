"""`unpoolx reproduce` and its script, on tiny rows of generated data."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from omegaconf import OmegaConf
from PIL import Image
from safetensors.torch import save_file
from sklearn.metrics import confusion_matrix

import unpoolx
from unpoolx.api.config import compose
from unpoolx.checkpoints import checkpoint
from unpoolx.commands.main import run_command
from unpoolx.comparison import costs
from unpoolx.data.source import VOID
from unpoolx.engine.build import resolved
from unpoolx.engine.resuming import report_changes
from unpoolx.importing import enet
from unpoolx.zoo import environment, guards, records, running
from unpoolx.zoo.rows import AUTHORS_ENET, ROWS, ZooRow

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def rows(tiny, tmp_path, monkeypatch):
    def row(*overrides, **facts):
        return ZooRow("camvid", "", " ".join([*tiny, *overrides]), **facts)

    added = {
        "one": row(published={"miou": 0.463}, remark="; 47.7 elsewhere", ships=True),
        "base": row("trainer.validate_every=2"),  # which finished_run is a run of
        "last": row("trainer.validate_every=2", scored="last.pt"),
        "staged": row("+first_stage={trainer:{max_steps:2}}"),
        "other": row("decoder=zero"),
        "bayes": row(
            "model=bayesian_segnet_basic",
            "model.samples=3",
            "task.samples=0",  # for validation alone
            init="base",
            samples=True,
        ),
        "tuned": row(init=AUTHORS_ENET),
        "vgg": row("model=segnet", "model.pretrained=vgg16"),
        "both": row(
            "decoders=[switch,zero]",
            "seeds=[0]",
            "trainer.max_steps=1",
            "learning_rates=[0.02,0.03]",
        ),
    }
    for name, each in added.items():
        monkeypatch.setitem(ROWS, name, each)
    monkeypatch.chdir(tmp_path)


def reproduce(name, *arguments):
    run_command("reproduce", [name, "run_dir=run", *arguments])
    return json.loads(Path("run", f"{name}.json").read_text())


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def held_out(run):
    stored = checkpoint.read(run)["data"]
    split = unpoolx.data.create(stored["name"], **stored["arguments"]).split("test")
    images, masks = ([get(k) for k in range(len(split))] for get in (split.image, split.mask))
    return torch.stack(images) / 255, torch.stack(masks)


def test_a_study_pairs_its_conditions_by_draw_and_resumes(monkeypatch):
    keys = "model=swwae model.maps=[[2]] task.labels=10 trainer.max_steps=1 trainer.workers=0"
    keys += " trainer.batch_size=2 data.train_images=40 data.val_images=4 data.test_images=8"
    conditions = {"10_what_where": "", "20_what_where": "task.labels=20"}
    row = ZooRow("labels", "", keys, data="digits", score="error_rate", scored="last.pt")
    monkeypatch.setitem(ROWS, "study", replace(row, conditions=conditions, draws=2))
    result = reproduce("study")
    config = OmegaConf.load("run/20_what_where/draw_1/config.yaml")
    assert (config.seed, config.task.label_seed, config.task.labels) == (1, 1, 20)
    scores = unpoolx.evaluate("run/20_what_where/draw_1/last.pt")
    assert result["conditions"]["20_what_where"]["error_rate"][1] == scores["error_rate"]
    assert Path("run/study_errors.png").exists()

    monkeypatch.setattr(running, "_train", None)
    assert reproduce("study") == result


def test_without_a_row_all_are_listed(capsys):
    run_command("reproduce", [])
    lines = {line.split()[0]: line.split() for line in capsys.readouterr().out.splitlines() if line}
    assert set(ROWS) <= set(lines)
    assert lines["own_enet_camvid"][1:] == [
        "ours",
        "camvid",
        "mIoU",
        "%",
        "59.3",
        "under",
        "91",
        "51.3",
    ]
    assert "46.2 to 50.3" in " ".join(lines["decoders_camvid_full"])
    assert "not run 46.3; 47.7 elsewhere" in " ".join(lines["one"])


def test_a_row_resumes_is_scored_once_and_is_recorded_only_on_request(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import reproduce as script

    monkeypatch.setattr(script, "ROOT", tmp_path)
    monkeypatch.setattr(records, "FOLDER", tmp_path / "results" / "runs")
    monkeypatch.setattr("zoo_page.PAGES", ())
    monkeypatch.setattr(environment, "CLONE", tmp_path)  # as in an installed package

    def run_script(*arguments):
        monkeypatch.setattr("sys.argv", ["reproduce.py", "one", "run_dir=run", *arguments])
        script.main()

    with pytest.raises(SystemExit, match="not finished"):
        run_script("trainer.max_minutes=1e-9", "--busy", "--record")
    before = contents("run")
    with pytest.raises(SystemExit, match="reads no files"):
        reproduce("one", "data.root=nowhere")
    with pytest.raises(SystemExit, match=r"another run.*decoder\.name from switch to zero"):
        reproduce("other")
    assert contents("run") == before

    result = reproduce("one", "trainer.max_minutes=null")
    assert (result["steps"], result["busy_machine"]) == (4, True)
    assert result["commit"].startswith(("unpoolx ", "unknown"))
    before = contents("run")
    run_script()
    assert (contents("run"), [each.name for each in tmp_path.iterdir()]) == (before, ["run"])

    run_script("--record")
    assert records.read_result("one") == result
    assert Path("results/runs/one_outputs.png").exists()
    saved = torch.load("weights/one.pt")
    again = unpoolx.evaluate("weights/one.pt")
    assert saved["test_scores"] == result["scores"] and again["confusion"] == result["confusion"]
    assert again["boundary_f1"] == result["scores"]["boundary_f1"]
    assert saved["weights"]["classifier.weight"].dtype == torch.float16
    assert saved["weights"]["encoder.0.blocks.0.norm.norm.running_var"].dtype == torch.float32
    states = (unpoolx.load(each).state_dict() for each in ("weights/one.pt", "run"))
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-6)
    capsys.readouterr()
    reproduce("one")
    miou = f"{100 * result['scores']['miou']:.1f}"
    assert f"mIoU % {miou} {miou} 46.3; 47.7 elsewhere" in " ".join(capsys.readouterr().out.split())


def test_a_folder_of_the_released_script_keeps_its_circumstances(finished_run):
    shutil.copytree(finished_run, "run")
    about = {"commit": "723288f", "hardware": "a CPU", "torch": "2.9", "busy_machine": False}
    Path("run/circumstances.json").write_text(json.dumps(about | {"finished": True}))
    Path("run/test_scores.json").write_text('{"miou": 1}')
    worse = checkpoint.read("run/best.pt") | {"step": 2}
    worse["weights"]["classifier.bias"][0] = 1e3
    checkpoint.write(Path("run/best.pt"), worse)

    result = reproduce("last")
    assert ({key: result[key] for key in about}, result["chosen_step"]) == (about, 4)
    images, masks = held_out("run")
    classes, scored = unpoolx.load("run/last.pt")(images).argmax(1), masks != VOID
    labels = range(len(result["confusion"]))
    expected = confusion_matrix(masks[scored], classes[scored], labels=labels)
    assert abs(expected - result["confusion"]).sum() <= 4  # rounding may move a pixel
    colours = {tuple(each) for each in worse["data"]["class_colours"]} | {(255, 255, 255)}
    assert {colour for _, colour in Image.open("run/last_outputs.png").getcolors()} <= colours


def test_a_row_is_not_scored_from_a_part_of_its_folder(refusal, capsys):
    whole = reproduce("staged")
    assert len(whole["curves"]) == 2
    assert "To score it" not in capsys.readouterr().out
    Path("run/staged.json").unlink()

    Path("run/first_stage").rename("aside")
    assert "first_stage holds no finished run" in refusal("reproduce", "staged", "run_dir=run")
    Path("aside").rename("run/first_stage")

    best = checkpoint.read("run/best.pt")
    checkpoint.write(Path("run/best.pt"), best | {"step": 1})
    assert "best.pt is of step 1" in refusal("reproduce", "staged", "run_dir=run")
    checkpoint.write(Path("run/best.pt"), best)
    assert reproduce("staged") == whole


@pytest.mark.parametrize("name", ["paper_enet_camvid", "decoders_camvid_full"])
def test_a_part_of_camvid_is_refused(name, refusal):
    for split in ("train", "val", "test"):
        for folder in (Path("my (small) set", split), Path("my (small) set", f"{split}annot")):
            folder.mkdir(parents=True)
            Image.new("L", (480, 360)).save(folder / "0001TP_006690.png")
    message = refusal("reproduce", name, "run_dir=run", "data.root=my (small) set")
    assert "its 367 train images, but this copy has 1." in message
    assert not Path("run").exists()


def test_the_real_sets_are_whole_for_every_row(real_data):
    rows = [row for row in ROWS.values() if row.data in guards.SPLIT_SIZES]
    sections = {json.dumps(row.config()["data"]) for row in rows}
    real = [each for each in map(json.loads, sections) if each["name"] in guards.SPLIT_SIZES]
    assert {each["name"] for each in real} == set(guards.SPLIT_SIZES)
    for section in real:
        guards.check_data(section | {"root": str(real_data / section["name"])})


def test_sampling_is_scored_beside_weight_averaging(finished_run, tmp_path):
    result = reproduce("bayes", f"init={finished_run}")
    assert result["config"]["init"] == "base"
    assert str(tmp_path.parent) not in json.dumps(result)
    assert Path("run/bayes_confidence.png").exists()
    model, (images, masks) = unpoolx.load("run"), held_out("run")
    passes = {"scores": model.sample(images)[0], "weight_averaging": model(images).softmax(1)}
    for key, probabilities in passes.items():
        confidence, classes = (each[masks != VOID] for each in probabilities.max(1))
        accuracy = (classes == masks[masks != VOID]).double().mean().item()
        bins = result[key]["confidence"]
        means = [
            sum(each[name] * each["pixels"] for each in bins) / len(classes)
            for name in ("accuracy", "confidence")
        ]
        assert means == pytest.approx([accuracy, confidence.mean().item()], abs=3e-4)
        assert result[key]["global_accuracy"] == pytest.approx(accuracy, abs=3e-4)
    assert reproduce("bayes", "init=gone") == result


def test_a_comparison_is_a_row(monkeypatch, capsys):
    monkeypatch.setattr(costs, "ENOUGH_SECONDS", 0)
    result = reproduce("both")
    assert [row["decoder"] for row in result["comparison"]["rows"]] == ["switch", "zero"]
    assert "mIoU %, zero" in capsys.readouterr().out
    assert Path("run/both_quality.png").exists()
    assert (result["steps"], ROWS["both"].departures(result["config"])) == (1, [])

    for file in contents("run"):
        if file.name not in ("record.json", environment.FILE):
            file.unlink()
    monkeypatch.setattr(environment, "current_commit", lambda *_: "a later one")
    again = reproduce("both")
    assert again["commit"] == result["commit"]
    assert records.compared_means(again, "miou") == records.compared_means(result, "miou")


def test_a_decoder_joins_a_recorded_comparison_and_is_the_only_one_trained(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import reproduce as script

    monkeypatch.setattr(script, "ROOT", tmp_path)
    monkeypatch.setattr("zoo_page.PAGES", ())
    monkeypatch.setattr(costs, "ENOUGH_SECONDS", 0)
    monkeypatch.setitem(ROWS, "both", replace(ROWS["both"], section="decoders"))
    stale = Path("results/comparisons/both/bilinear/seed_0/record.json")
    stale.parent.mkdir(parents=True)
    stale.touch()
    result = reproduce("both")
    script.record(running.RowRun("both", Path("run")))
    assert not stale.exists()

    shutil.copytree("results/comparisons/both", "mine")
    three = "decoders=[switch,zero,nearest]"
    run_command("compare", [*ROWS["both"].overrides, three, "run_dir=mine"])
    assert {file.parts[1] for file in Path("mine").rglob("best.pt")} == {"nearest"}
    rows = json.loads(Path("mine/comparison.json").read_text())["rows"]
    assert [row["scores"] for row in rows[:2]] == [
        row["scores"] for row in result["comparison"]["rows"]
    ]


def test_a_resumed_row_names_the_device_that_it_goes_on_with(monkeypatch):
    with pytest.raises(SystemExit, match="not finished"):
        reproduce("base", "trainer.max_minutes=1e-9", "trainer.device=cpu")
    monkeypatch.setattr(running, "choose_device", {"cpu": "cpu", "auto": "cuda"}.get)
    assert reproduce("base", "trainer.max_minutes=null")["hardware"] == environment.hardware()


def test_a_resumed_row_names_each_commit_and_torch_that_trained_it(monkeypatch):
    for commit in ("abc-dirty", "abc"):
        monkeypatch.setattr(environment, "current_commit", lambda *_, name=commit: name)
        with pytest.raises(SystemExit, match="not finished"):
            reproduce("base", "trainer.max_minutes=1e-9")
    first = torch.__version__
    monkeypatch.setattr(environment, "torch", Mock(wraps=torch, __version__="9.0"))
    result = reproduce("base", "trainer.max_minutes=null")
    assert (result["commit"], result["torch"]) == ("abc-dirty; abc", f"{first}; 9.0")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("own_enet_camvd", "Did you mean 'own_enet_camvid'"),
        ("one other", "Name one row"),
        ("one trainer.max_steps=2", "use unpoolx train"),
        ("one init=enet_camvid", "Leave out init="),
        ("one model.pretrained=vgg.pth", "Leave out model.pretrained="),
        ("vgg model.pretrained=null", "for a file of vgg16"),
        ("tuned", "init= is missing. First run `unpoolx import"),
        ("tuned init={run}", "is not what `unpoolx import` writes"),
        ("bayes", "First run `unpoolx reproduce base`"),
        ("bayes init={run}/last.pt", "is not its best.pt"),
        ("bayes init={root}/tests/fixtures/format_1", "holds another run"),
    ],
)
def test_what_would_make_a_row_another_run_is_refused(
    arguments, message, refusal, finished_run, tmp_path
):
    words = [each.format(run=finished_run, root=ROOT) for each in arguments.split()]
    assert message in refusal("reproduce", *words)
    assert not list(tmp_path.iterdir())


def test_the_right_starts_are_taken(finished_run, refusal):
    imported = checkpoint.read(finished_run) | {"source_sha256": enet.SHA256}
    checkpoint.write(Path("enet.pt"), imported)
    assert guards.checked_overrides("tuned", ROWS["tuned"], Path("run"), {"init": "enet.pt"}) == [
        "init=enet.pt"
    ]

    layers = {"features.0.weight": torch.ones(1, 3, 3, 3)}
    save_file(layers, "vgg.safetensors")
    assert guards.checked_overrides(
        "vgg", ROWS["vgg"], Path("run"), {"model.pretrained": "vgg.safetensors"}
    )
    save_file(layers | {"features.1.running_mean": torch.ones(1)}, "vgg.safetensors")
    assert "with BatchNorm" in refusal("reproduce", "vgg", "model.pretrained=vgg.safetensors")

    config = ROWS["vgg"].config()
    for weights, message in (("vgg16_bn", "another run"), ("vgg.safetensors", "with BatchNorm")):
        config["model"]["pretrained"] = weights  # as train would have left it
        Path("run").mkdir(exist_ok=True)
        OmegaConf.save(config, "run/config.yaml")
        assert message in refusal("reproduce", "vgg", "run_dir=run")


def test_pretrained_weights_may_move_but_not_change():
    def config(weights):
        return resolved(compose("train", ["model=segnet", f"model.pretrained={weights}"]))

    assert report_changes(config("old/vgg.pth"), config("new/vgg.pth")) == []
    with pytest.raises(unpoolx.UserError, match=r"cannot change model\.pretrained"):
        report_changes(config("old/vgg.pth"), config("old/other.pth"))
