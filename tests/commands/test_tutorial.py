"""The commands of docs/tutorial.md, with short runs, on generated photos in CrackForest's form."""

import re
import shlex
import shutil
from pathlib import Path

from tests import generated_sets
from unpoolx.commands.main import run_command
from unpoolx.comparison import costs
from unpoolx.data.sets import crackforest

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
SHORT = ["trainer.max_steps=1", "trainer.batch_size=2", "trainer.batch_norm_batches=1"]
SHORT += ["trainer.device=cpu", "trainer.workers=0", "augment.crop=[32,32]"]


def test_the_commands_make_every_file_that_the_page_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(costs, "ENOUGH_SECONDS", 0)
    splits = {"train": [1, 2], "val": [3], "test": [5, 6, 7, 8, 9]}
    monkeypatch.setattr(crackforest, "SPLITS", splits)
    monkeypatch.setattr(crackforest, "SIZE", (48, 64))
    generated_sets.crackforest(Path("data/crackforest/as-downloaded"), range(1, 10))
    page = PAGE.read_text("utf-8")
    script = "".join(re.findall("```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", "")
    for program, first, *rest in map(shlex.split, script.splitlines()):
        if program == "export":
            monkeypatch.setenv(*first.split("="))
        elif program == "cp":
            shutil.copy(*Path().glob(first), *rest)
        else:
            run_command(first, [*rest, *SHORT * (first in ("train", "compare"))])

    assert "width: 0.25" in Path("runs/cracks/config.yaml").read_text("utf-8")
    named = re.findall(r"`([\w/-]+\.(?:png|md|pt))`", page)
    assert len(named) > 5
    assert [name for name in named if not any(Path().rglob(name))] == []
    assert "95% intervals" in Path("runs/decoders/comparison.md").read_text("utf-8")
