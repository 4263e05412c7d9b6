"""One file that lists every split, such as ``split.csv`` or ``splits.json``."""

import json
import re
from contextlib import suppress
from pathlib import Path

from unpoolx.data.folder.files import csv_readings, read_text, split_named

_NAME = re.compile(r"(?i).*splits?\.(csv|json)")
_SPLIT_HEADER, _IMAGE_HEADER = "split|(sub)?set", "(image|img|file).*|name|path|id"


def read_split_table(path: Path) -> dict[str, list[str]]:
    """The images of each split. Empty if `path` is no such table."""
    if not _NAME.fullmatch(path.name):
        return {}
    rows = _json_rows(read_text(path)) if path.suffix.lower() == ".json" else _csv_rows(path)
    table: dict[str, list[str]] = {}
    for word, image in rows:
        if split := split_named(word):
            table.setdefault(split, []).append(image)
    return table


def _json_rows(text: str) -> list[tuple[str, str]]:
    with suppress(ValueError, AttributeError, RecursionError):
        lists = ((word, each) for word, each in json.loads(text).items() if isinstance(each, list))
        return [(word, str(image)) for word, images in lists for image in images]
    return []


def _csv_rows(path: Path) -> list[tuple[str, str]]:
    for reading in csv_readings(path):
        rows = [row for row in reading if sum(map(bool, row)) > 1]
        for start, header in enumerate(rows):
            split, image = (_column(header, each) for each in (_SPLIT_HEADER, _IMAGE_HEADER))
            if split is not None and image is not None:
                whole = (row for row in rows[start + 1 :] if len(row) > max(split, image))
                return [(row[split], row[image]) for row in whole]
    return []


def _column(header: list[str], words: str) -> int | None:
    return next((k for k, cell in enumerate(header) if re.fullmatch(words, cell, re.I)), None)
