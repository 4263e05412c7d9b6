"""Finds a data set in the folder that a user names."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from unpoolx.errors import UserError

MAX_DEPTH = 3
MAX_FOLDERS = 2000  # looked at in one level, so that a root like / is refused quickly


def is_location(key: str) -> bool:
    return key.endswith("root")


@dataclass(frozen=True)
class Layout:
    """How a data set lies on disk."""

    title: str
    markers: Sequence[str]  # glob patterns; the set's own folder matches at least one
    description: str  # the expected files, one pattern a line, for messages
    key: str = "data.root"

    def error(self, problem: str) -> UserError:
        tree = "\n".join(f"    {line}" for line in self.description.splitlines())
        return UserError(f"{problem}\nSet {self.key} to a folder that holds {self.title}:\n{tree}")

    def matches(self, folder: Path) -> bool:
        try:
            return any(any(folder.glob(marker)) for marker in self.markers)
        except OSError:
            return False

    def find(self, root: str | Path) -> Path:
        """The set's own folder: `root`, or the nearest one below it that matches."""
        given = absolute(root)
        if os.path.isfile(given):  # noqa: PTH113 (Path's raises without permission)
            raise self.error(f"{given} is a file. If it is an archive, unpack it first.")
        if not os.path.isdir(given):  # noqa: PTH112
            raise self.error(f"The folder {given} does not exist, or may not be read.")
        if found := self.search(given):
            return found
        above = next((folder for folder in given.parents[:2] if self.matches(folder)), None)
        hint = f" Did you mean {above}?" if above else ""
        raise self.error(f"Found no {self.title} in {given}.{hint}")

    def search(self, root: str | Path) -> Path | None:
        level = [absolute(root)]
        for _ in range(MAX_DEPTH + 1):
            found = {folder.resolve(): folder for folder in level if self.matches(folder)}
            if len(found) > 1:
                copies = ", ".join(sorted(map(str, found.values())))
                raise UserError(f"{self.title} is in each of {copies}. Set {self.key} to one.")
            if found:
                return found.popitem()[1]
            level = list(islice(_subfolders(level), MAX_FOLDERS))
        return None


def absolute(root: str | Path) -> Path:
    # Unlike Path.expanduser, this leaves an unknown ~user alone. A root like 2012 comes as an int.
    return Path(os.path.expanduser(str(root))).absolute()  # noqa: PTH111


def _subfolders(folders: list[Path]) -> Iterator[Path]:
    for folder in folders:
        try:
            with os.scandir(folder) as entries:
                inside = [Path(entry) for entry in entries if entry.is_dir()]
        except OSError:
            continue
        yield from (path for path in inside if not is_litter(path))


def is_litter(path: Path) -> bool:
    """Whether a file manager or an archiver left this beside the data."""
    return path.name.startswith(".") or path.name == "__MACOSX"
