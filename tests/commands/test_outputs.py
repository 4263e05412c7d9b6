"""Every command replaces its own unchanged outputs, and no other file."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from unpoolx.commands.main import run_command
from unpoolx.comparison import costs
from unpoolx.zoo.rows import ROWS, ZooRow

TABLES = [f"comparison.{suffix}" for suffix in ("csv", "json", "md", "tex")]
REPORTS = [*TABLES, "outputs.png", "quality.png", "scores.png"]


@pytest.fixture(autouse=True)
def workplace(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(costs, "ENOUGH_SECONDS", 0)
    monkeypatch.setitem(ROWS, "one", ZooRow("camvid", "", " ".join(tiny), ships=True))
    for role, shape, levels in ("images", (32, 48, 3), 256), ("masks", (32, 48), 2):
        Path("set", role).mkdir(parents=True)
        for k, name in enumerate(["ant", "bee", "cat", "dog", "eel"]):
            pixels = np.random.default_rng(k).integers(0, levels, shape, np.uint8)
            Image.fromarray(pixels).save(f"set/{role}/{name}.png")


@pytest.fixture(scope="module")
def compare(tiny):
    return ["compare", *tiny, "decoders=[switch]", "seeds=[0]", "run_dir=out"]


def run(command, *arguments):
    run_command(command, list(arguments))


def contents(folder="."):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def assert_each_is_kept(names, refusal, words):
    """With a user's file under any one name, the command stops before it writes anything."""
    for path in (Path("out", name) for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        own = path.read_bytes() if path.exists() else None
        path.write_bytes((own or b"") + b"mine")
        before = contents()
        assert f"{path} would replace a file that {words[0]} did not write" in refusal(*words)
        assert contents() == before
        path.write_bytes(own) if own else path.unlink()


def as_released(paths):
    """Unsealed, and perhaps edited. Returns their contents by name."""
    for seal in Path("out").glob(".*.seal"):
        seal.unlink()
    for path in paths:
        path.write_bytes(path.read_bytes() + b"\n")
    return {path.name: path.read_bytes() for path in paths}


def kept(folder):
    return {path.name: content for path, content in contents(folder).items()}


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("check-data data=folder data.root=set out=out/a.json", ["a.json", "a-sheet.png"]),
        ("eval {} out=out/a.json per_image=out/a.csv", ["a.json", "a.csv", "a-worst.png"]),
        ("predict {} input=set/images out=out", ["ant.png", "overlays/eel.png"]),
        ("visualize {} input=set/images layer=conv1_1 out=out/a.png", ["a.png"]),
        ("export {} size=[32,48] batch_size=1 out=out/a.pt2", ["a.pt2"]),
        ("{compare}", REPORTS),
    ],
    ids=["check-data", "eval", "predict", "visualize", "export", "compare"],
)
def test_a_command_replaces_only_its_own_files(line, names, finished_run, compare, refusal):
    words = compare if line == "{compare}" else line.format(f"checkpoint={finished_run}").split()
    assert_each_is_kept(names, refusal, words)
    run(*words)
    assert_each_is_kept(names, refusal, words)
    first = [Path("out", name).stat().st_ino for name in names]
    run(*words)
    assert all(
        Path("out", name).stat().st_ino != old for name, old in zip(names, first, strict=True)
    )
    assert not Path("out/earlier_1").exists()


def test_a_released_comparison_goes_on_and_its_reports_are_kept(compare, capsys):
    run(*compare)
    shutil.copy("out/scores.png", "out/figure 1.png")
    old = as_released([Path("out", name) for name in REPORTS])
    Path("out/earlier_1").mkdir()
    for _ in range(2):
        run(*compare)
        assert kept("out/earlier_2") == old
    assert capsys.readouterr().out.count("Kept in ") == 1
    assert all(Path("out", name).read_bytes() != old[name] for name in REPORTS)
    assert Path("out/figure 1.png").exists()


def test_a_row_replaces_only_its_own_files(refusal):
    words, names = ["reproduce", "one", "run_dir=out"], ["one.json", "one.pt", "one_outputs.png"]
    assert_each_is_kept(names, refusal, words)
    Path("out/circumstances.json").write_text('{"weather": "rain"}')
    assert "would replace" in refusal(*words)
    Path("out/circumstances.json").unlink()

    run(*words)
    Path("out/one_outputs.png").unlink()  # so that it is scored again
    assert_each_is_kept(names[:2], refusal, words)
    old = as_released([Path("out", name) for name in names[:2]])
    run(*words)
    assert kept("out/earlier_1") == old
    assert json.loads(Path("out/one.json").read_text()) == json.loads(old["one.json"])


def test_resuming_keeps_what_a_user_wrote_into_the_runs_files():
    keys = "model=segnet_basic model.width=0.125 data=folder data.root=set trainer.workers=0"
    run("train", *keys.split(), "trainer.device=cpu", "trainer.max_steps=1", "run_dir=out")
    run("train", "resume=out", "trainer.max_steps=2")
    assert not list(Path("out").glob("earlier*"))
    config, splits = Path("out/config.yaml"), Path("out/splits.json")
    config.write_text(f"# For figure 3\n{config.read_text()}")
    splits.write_text(json.dumps(json.loads(splits.read_text())))
    edited = {path.name: path.read_bytes() for path in (config, splits)}
    run("train", "resume=out", "trainer.max_steps=3")
    assert kept("out/earlier_1") | kept("out/earlier_2") == edited
