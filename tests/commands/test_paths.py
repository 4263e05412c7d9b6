import json
import os
import shlex

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from unpoolx.commands.main import run_command
from unpoolx.commands.overrides import prepare
from unpoolx.files import write_text


@pytest.mark.parametrize(
    "name", ["my run (2) [a=b], café", "2026", 'it\'s "$HOME" {x}* back\\slash\\']
)
def test_any_folder_name_trains_resumes_and_scores(train, tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    train(name, "trainer.max_steps=2", "trainer.max_minutes=1e-9")
    advice = capsys.readouterr().out.splitlines()[-1].removeprefix("To go on:")
    assert shlex.split(advice)[-1] == f"resume={name}"
    run_command("train", [f"resume={name}"])
    run_command("eval", [f"checkpoint={name}", "boundary_f1=false", f"out={name}/{name}.json"])
    assert json.loads((tmp_path / name / f"{name}.json").read_text())["images"] == 7


def test_commas_sweep_over_paths_unless_they_are_one_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert prepare("eval", ["-m", "checkpoint=a b,c"])[1] == "checkpoint='a b','c'"
    (tmp_path / "a b,c").mkdir()
    assert prepare("eval", ["-m", "checkpoint=a b,c"])[1] == "checkpoint='a b,c'"


def test_hydras_own_syntax_is_left_alone():
    arguments = ["-m", "seed=range(3)", "optim.lr=1e-3,1e-2", "task.size=[4,5]", "out='a b'"]
    assert prepare("train", arguments) == arguments


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("data.classes=[a,straße]", ["a", "straße"]),
        ("data.classes=[ don't care, tree (dead),'a, é' ]", ["don't care", "tree (dead)", "a, é"]),
        ("data.ignore=[Café,0,[1,2,3],#e0e0c0]", ["Café", 0, [1, 2, 3], "#e0e0c0"]),
        ("data.classes=[{name:a,value:1}]", [{"name": "a", "value": 1}]),
        ("data.classes=table (2), new.csv", "table (2), new.csv"),
        ("data.masks=masks (final)", "masks (final)"),
        ("sheet=a, b.png", "a, b.png"),
        ("run_dir=~/runs", "/home/me/runs"),
    ],
)
def test_names_need_only_the_shells_quoting(argument, value, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    (protected,) = prepare("train", [argument])
    assert OverridesParser.create().parse_override(protected).value() == value


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        write_text(tmp_path / "pipe", "scores")
        assert pipe.read() == "scores"
