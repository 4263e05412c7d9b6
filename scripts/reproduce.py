"""`unpoolx reproduce`, with a flag for maintainers that records the row in this clone.

python scripts/reproduce.py own_enet_camvid run_dir=runs/enet data.root=DIR --record
"""

import sys

import zoo_page
from zoo_tables import ROOT

from unpoolx.commands import reproduce
from unpoolx.comparison.records import RECORD
from unpoolx.comparison.table import ERRORS
from unpoolx.errors import UserError
from unpoolx.files import replacing
from unpoolx.zoo import environment
from unpoolx.zoo.running import RowRun


def record(run: RowRun) -> None:
    pictures = [picture for picture in run.pictures if picture.exists()]
    places = {"results/runs": [run.result, *pictures], "weights": run.weights}
    for place, files in places.items():
        for file in files:
            with replacing(ROOT / place / file.name.replace(run.stem, run.name, 1)) as copy:
                copy.write(file.read_bytes())
    if run.row.compares and run.row.score not in ERRORS:
        record_runs(run)
    zoo_page.write()


def record_runs(run: RowRun) -> None:
    """So that another decoder can join the comparison without the others being trained again."""
    home = ROOT / "results" / "comparisons" / run.name
    files = [*run.folder.rglob(RECORD), run.folder / environment.FILE]
    copies = {home / file.relative_to(run.folder): file.read_bytes() for file in files}
    for stale in set(home.rglob(RECORD)) - set(copies):
        stale.unlink()
    for path, content in copies.items():
        with replacing(path) as copy:
            copy.write(content)


def main() -> None:
    parser = reproduce.make_parser("scripts/reproduce.py")
    parser.add_argument("--record", action="store_true", help="rewrite results, weights and docs")
    options = parser.parse_intermixed_args()
    try:
        if (run := reproduce.run(options)) and options.record:
            record(run)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
