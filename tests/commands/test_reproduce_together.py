import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAM = """
import sys
sys.path.insert(0, {scripts!r})
import reproduce_together
from unpoolx.zoo.rows import ROWS, ZooRow
ROWS.update({{name: ZooRow("camvid", "", command) for name, command in {rows!r}.items()}})
if __name__ == "__main__":
    reproduce_together.main()
"""


def test_rows_side_by_side_end_as_they_do_alone_and_a_failure_stops_no_other(tiny, tmp_path):
    base = " ".join([*tiny, "trainer.max_steps=1"])
    rows = {
        "broken": f"{base} task.class_weights=[1]",
        "one": base,
        "both": f"{base} decoders=[switch,zero] seeds=[0,1] learning_rates=[0.02,0.03]",
    }
    program = tmp_path / "program.py"
    program.write_text(PROGRAM.format(scripts=str(ROOT / "scripts"), rows=rows))
    command = [sys.executable, program, *rows, f"run_dir={tmp_path}", "--jobs", "2"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "Error: broken failed" in done.stderr, done.stderr
    assert "task.class_weights must list" in done.stdout

    assert json.loads((tmp_path / "one" / "one.json").read_text())["busy_machine"]
    result = json.loads((tmp_path / "both" / "both.json").read_text())
    assert [len(row["scores"]["miou"]) for row in result["comparison"]["rows"]] == [2, 2]
    assert "Writing to" not in (tmp_path / "logs" / "both.log").read_text()  # all were finished
