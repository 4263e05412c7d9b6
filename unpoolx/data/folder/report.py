"""Collects what the checks find, so that a user sees every problem at once."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from unpoolx.data.source import SegmentationSource
from unpoolx.errors import UserError


class Problem(NamedTuple):
    file: Path | None
    text: str  # the cause and the fix; it reads on from the file's name
    split: str | None = None  # if it concerns only that one

    def __str__(self) -> str:
        return self.text if self.file is None else f"{self.file} {self.text}"


class DataError(UserError):
    """Holds every problem, and the pairs that have none. Its message is cut to a screenful."""

    def __init__(self, problems: list[Problem], sound: SegmentationSource | None = None) -> None:
        super().__init__(problems)
        self.problems, self.sound = problems, sound

    def __str__(self) -> str:
        return summarise(self.problems, limit=10)


@dataclass
class Report:
    problems: list[Problem] = field(default_factory=list)  # these stop the run
    notes: list[str] = field(default_factory=list)  # decisions and warnings, which are printed

    def problem(self, file: Path | None, text: str, split: str | None = None) -> None:
        self.problems.append(Problem(file, text.removeprefix(f"{file} "), split))

    def note(self, text: str) -> None:
        self.notes.append(text)

    @contextmanager
    def naming_errors(self, file: Path | None = None) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.problem(file, str(error))

    def stop_on_problems(self, sound: SegmentationSource | None = None) -> None:
        if self.problems:
            raise DataError(list(dict.fromkeys(self.problems)), sound)


def summarise(problems: list[Problem], limit: int | None = None) -> str:
    """One entry for each cause, with its files. `limit` bounds the entries and their files."""
    if len(problems) == 1:
        return str(problems[0])
    causes: dict[str, list[Problem]] = {}
    for problem in problems:
        causes.setdefault(problem.text, []).append(problem)
    lines, shown = [f"The data has {len(problems):,} problems:"], 0
    for first, *others in list(causes.values())[:limit]:
        lines += [f"- {first}", *(f"    and so: {other.file}" for other in others[:limit])]
        shown += 1 + len(others[:limit])
    if shown < len(problems):
        lines.append(f"`unpoolx check-data` lists the other {len(problems) - shown:,} too.")
    return "\n".join(lines)


def printable(text: str, encoding: str | None = None) -> str:
    """With escapes for what the terminal cannot show, and for file names that are not UTF-8."""
    encoding = encoding or sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def some(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, and a count of the rest."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
