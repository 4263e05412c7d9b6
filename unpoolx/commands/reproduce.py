"""unpoolx reproduce"""

import argparse
import re
from pathlib import Path

from unpoolx.api.config import compose
from unpoolx.commands.main import run_command
from unpoolx.commands.overrides import prepare
from unpoolx.data.roots import absolute
from unpoolx.engine.build import resolved
from unpoolx.errors import UserError
from unpoolx.zoo import guards, report
from unpoolx.zoo.rows import row_name
from unpoolx.zoo.running import RowRun, reproduce

HELP = (
    "Without a row, list the rows of the model zoo. With one, train or resume it, score it once on "
    "the test split, and print that beside the recorded and the published figures. Results go "
    "under run_dir (runs/ROW) alone. The other keys say where files are and how to run: "
    f"{', '.join(guards.FREE_KEYS)}."
)


def make_parser(program: str = "unpoolx reproduce") -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, description=HELP)
    parser.add_argument("words", nargs="*", metavar="ROW key=value")
    parser.add_argument("--busy", action="store_true", help="mark the time as an upper bound")
    return parser


def main(arguments: list[str]) -> None:
    run(make_parser().parse_intermixed_args(arguments))


def run(options: argparse.Namespace) -> RowRun | None:
    names = [word for word in options.words if "=" not in word]
    pairs = (word.split("=", 1) for word in options.words if "=" in word)
    given = {key: re.sub(r"""^(['"])(.*)\1$""", r"\2", value) for key, value in pairs}
    if not names:
        print(report.listing())
        return None
    if len(names) > 1:
        raise UserError(f"Name one row, and write the rest as key=value: {', '.join(names)}.")
    if (folder := given.pop("run_dir", "")) in ("", "null"):
        row_run = RowRun.under(absolute(Path("runs")), names[0])
    else:
        row_run = RowRun(row_name(names[0]), absolute(folder))
    result = reproduce(row_run, given, options.busy, run_on_whole_data)
    print(f"\n{report.beside_known(row_run.name, result)}\nThe result is in {row_run.result}")
    return row_run


def run_on_whole_data(name: str, arguments: list[str], **hooks: object) -> None:
    guards.check_data(resolved(compose(name, prepare(name, arguments)))["data"])
    run_command(name, arguments, **hooks)
