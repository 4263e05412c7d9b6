"""No command sets a run back, no refusal changes a file, and what is stored is only data."""

import json
import os
import shutil
import threading
from pathlib import Path

import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

import unpoolx
from unpoolx.commands.main import run_command
from unpoolx.comparison import costs
from unpoolx.engine import run_folder
from unpoolx.engine.interpolation import escape, without_resolvers

RELEASED = Path(__file__).parents[1] / "fixtures" / "format_1"
SECRET = "${oc.env:UNPOOLX_TEST_SECRET}"
HOLD = (
    "import pathlib, sys, time; from unpoolx.engine.run_folder import locked\n"
    "with locked(pathlib.Path(sys.argv[1])): print(flush=True); time.sleep(600)"
)


def files(folder):
    return {p: p.is_file() and (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*")}


def edit(file, **changes):
    config = OmegaConf.create(yaml.safe_load(file.read_text()))
    for key, value in changes.items():
        OmegaConf.update(config, key.replace("__", "."), value)
    file.write_text(OmegaConf.to_yaml(config))


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.setenv("UNPOOLX_TEST_SECRET", "hunter2")
    return shutil.copytree(RELEASED, tmp_path / "run")


def test_random_sequences_of_commands(start):
    count = 200 if os.environ.get("UNPOOLX_TEST_HEAVY") else 4
    process = start(Path(__file__).with_name("random_sequences.py"), 0, count, OMP_NUM_THREADS="1")
    output = process.stdout.read()
    assert process.wait() == 0 and f"{count} sequences passed" in output, output


@pytest.mark.parametrize(
    "mistake",
    [
        ["model.width=0.5"],
        ["first_stage.optim.lr=-1"],
        ["trainer.batch_size=1", "augment.crop=[8,8]"],  # only BatchNorm's first step shows it
    ],
)
def test_a_refused_resume_of_a_first_stage_changes_no_file(train, refusal, tmp_path, mistake):
    train(tmp_path, "model=segnet", "first_stage={optim:{lr:0.1}}", "trainer.max_minutes=1e-9")
    before = files(tmp_path)
    refusal("train", f"resume={tmp_path}", *mistake)
    assert files(tmp_path) == before


def test_stages_that_do_not_fit_each_other_are_refused_at_once(tiny, refusal, tmp_path):
    stages = ["+first_stage.model.width=0.25", f"run_dir={tmp_path / 'run'}"]
    assert "No layer" in refusal("train", *tiny, *stages)
    assert not files(tmp_path)


def test_a_new_run_does_not_adopt_anothers_first_stage(tiny, refusal, finished_run, tmp_path):
    shutil.copytree(finished_run, tmp_path / "first_stage")
    stages = ["+first_stage.optim.lr=0.1", f"run_dir={tmp_path}"]
    assert "already holds a run" in refusal("train", *tiny, *stages)


def test_no_report_takes_the_place_of_a_runs_file(released, refusal):
    before, out = files(released), f"out={released / 'metrics.json'}"
    assert "belongs to the run" in refusal("eval", f"checkpoint={released}", out)
    assert "belongs to the run" in refusal("check-data", "data=scenes", out)
    assert files(released) == before


def test_a_thread_cannot_enter_a_held_folder(released):
    errors = []

    def resume():
        with pytest.raises(unpoolx.UserError) as refused:
            unpoolx.train(resume=released)
        errors.append(str(refused.value))

    with run_folder.locked(released):
        thread = threading.Thread(target=resume)
        thread.start()
        thread.join()
    assert "Another thread" in errors[0]


@pytest.fixture
def compare(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(costs, "ENOUGH_SECONDS", 0)
    return [*tiny, "decoders=[zero]", "seeds=[0]", f"run_dir={tmp_path / 'all'}"]


@pytest.mark.parametrize("held", ["all", "all/zero/seed_1"])
def test_compare_touches_nothing_while_a_folder_is_held(start, compare, refusal, tmp_path, held):
    start("-c", HOLD, tmp_path / held).stdout.readline()
    before = files(tmp_path)
    assert "Another process" in refusal("compare", *compare, "seeds=[0,1]")
    assert files(tmp_path) == before


def test_compare_goes_on_from_an_older_release_and_from_a_run_taken_further(compare, tmp_path):
    run = tmp_path / "all" / "zero" / "seed_0"
    run_command("compare", [*compare, "trainer.max_steps=1"])
    config = yaml.safe_load((run / "config.yaml").read_text())
    old = yaml.safe_load((RELEASED / "config.yaml").read_text())
    for section in ("task", "trainer", "augment", "data", "model", "optim"):
        config[section] = {key: config[section][key] for key in old[section]}
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    run_command("train", [f"resume={run}", "trainer.max_steps=8"])
    run_command("compare", [*compare, "trainer.max_steps=8"])
    scores = json.loads((run / "test_scores.json").read_text())
    assert (scores["step"], scores["miou"]) == (8, unpoolx.evaluate(run)["miou"])


def test_a_released_run_takes_the_keys_that_came_later(released, capsys):
    run_command("train", [f"resume={released}", "task.loss=cross_entropy"])
    assert "Changed" not in capsys.readouterr().out


def test_a_stored_resolver_is_text_and_a_reference_still_refers(released, capsys):
    edit(released / "config.yaml", note=SECRET, trainer__log_every="${trainer.max_steps}")
    run_command("train", [f"resume={released}", "--cfg", "job", "--resolve"])
    for steps in (5, 6):  # the second reads what the first wrote
        run_command("train", [f"resume={released}", f"trainer.max_steps={steps}"])
    config = torch.load(released / "last.pt")["training"]["config"]
    assert (config["note"], config["trainer"]["log_every"]) == (SECRET, 6)
    assert "hunter2" not in str(capsys.readouterr()) + str(files(released))


@pytest.mark.parametrize(
    "key", ["trainer__device", "trainer__precision", "optim__name", "augment__flip", "data__root"]
)
@pytest.mark.parametrize("text", [SECRET, f"\\{SECRET}"])
def test_no_stored_key_reads_the_environment(released, refusal, key, text):
    edit(released / "config.yaml", **{key: text})
    assert "hunter2" not in refusal("train", f"resume={released}")


def test_nor_does_a_checkpoint(released, refusal):
    saved = torch.load(released / "best.pt")
    saved["task"]["arguments"]["augment"]["flip"] = SECRET
    torch.save(saved, released / "best.pt")
    assert "hunter2" not in refusal("eval", f"checkpoint={released}")


def test_the_users_own_resolvers_run_once(train, released, tmp_path, monkeypatch):
    monkeypatch.setenv("SIDE", "16")
    crop = "augment.crop=['${oc.decode:${oc.env:SIDE}}',24]"
    run = train(tmp_path / "new", f"note={SECRET}", crop)
    stored = yaml.safe_load((run / "config.yaml").read_text())
    assert (stored["note"], stored["augment"]["crop"]) == ("hunter2", [16, 24])


PIECES = ["${", "}", "\\", ":", "spy", "${spy:}", "${name}", "'", " ", "$", "{", ".", "[", "]"]


@settings(max_examples=400, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_escaped_text_is_itself_and_stored_text_calls_nothing(text):
    calls = []
    OmegaConf.register_new_resolver("spy", lambda *args: calls.append(args), replace=True)
    assert OmegaConf.create({"key": escape(text)}).key == text
    try:
        OmegaConf.create(without_resolvers({"key": text, "name": "spy"})).get("key")
    except OmegaConfBaseException:
        assert "${" in text  # a reference to nothing
    assert not calls


def test_a_best_checkpoint_that_is_ahead_of_the_last_is_not_replaced_by_a_worse(train, tmp_path):
    train(tmp_path, "trainer.validate_every=2", "trainer.max_minutes=1e-9")
    best = torch.load(tmp_path / "best.pt")
    best |= {"step": 2, "scores": best["scores"] | {"miou": 0.99, "step": 2}}
    torch.save(best, tmp_path / "best.pt")
    run = unpoolx.train(resume=tmp_path, trainer={"max_minutes": None})
    assert run.scores == torch.load(run.best)["scores"] == best["scores"]
