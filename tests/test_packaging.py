import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LINKED = ("ops", "models", "configs", "weights")


def test_the_wheel_holds_the_whole_package_and_nothing_else(tmp_path):
    litter = shutil.ignore_patterns("__pycache__", ".*")
    for folder in ("unpoolx", "results", *LINKED):
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True, ignore=litter)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, tmp_path)
    expected = {
        f"{'' if folder == 'unpoolx' else 'unpoolx/'}{path.relative_to(tmp_path).as_posix()}"
        for folder in ("unpoolx", *LINKED)
        for path in (tmp_path / folder).rglob("*")
        if path.is_file() and "records" not in path.parts[-2:-1]
    }
    expected |= {f"unpoolx/records/{file.name}" for file in ROOT.glob("results/runs/*.json")}

    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    (wheel,) = (tmp_path / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize("name", ["ops", "models"])
def test_the_top_level_folders_name_their_right_import(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.delitem(sys.modules, name, raising=False)
    with pytest.raises(ImportError, match="unpoolx"):
        __import__(name)
