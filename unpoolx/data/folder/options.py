"""The options that say how masks are read, checked once."""

import re
from dataclasses import dataclass, replace
from typing import Any

from unpoolx.data.folder.encodings import TRANSPARENT, Key
from unpoolx.data.folder.layout import fold
from unpoolx.data.folder.survey import ROTATIONS
from unpoolx.data.folder.tables import Table, hex_colour
from unpoolx.errors import UserError, unknown_choice

ENCODINGS = ("auto", "index", "colour", "alpha", "binary")


@dataclass
class Options:
    ignore: Any  # None, or a list; an empty one also overrules the convention for 255
    encoding: str
    snap: bool
    mask_rotation: str

    def __post_init__(self) -> None:
        self.encoding = "colour" if self.encoding == "color" else self.encoding
        if self.encoding not in ENCODINGS:
            raise unknown_choice("data.encoding", self.encoding, ENCODINGS)
        if self.mask_rotation not in ("auto", *ROTATIONS):
            raise unknown_choice("data.mask_rotation", self.mask_rotation, ("auto", *ROTATIONS))
        if not isinstance(self.snap, bool):
            raise UserError(f"data.snap must be true or false, not {self.snap!r}.")
        if self.ignore is not None:
            items = self.ignore if isinstance(self.ignore, list | tuple) else [self.ignore]
            self.ignore = [_ignored(item) for item in items]

    def ignored_keys(self) -> set[Key]:
        keys = {item for item in self.ignore or [] if _is_key(item)}
        greys = {int(key[1:3], 16) for key in keys if re.fullmatch(r"#(..)\1\1", str(key))}
        return keys | greys  # a mask in which every colour is a grey is read by level

    def ignored_names(self) -> list[str]:
        return [item for item in self.ignore or [] if not _is_key(item)]

    def ignoring_only(self, table: Table) -> "Options":
        """Without the ignored names that this table lacks."""
        names = {fold(row.name) for row in table.rows}
        kept = [item for item in self.ignore or [] if _is_key(item) or fold(item) in names]
        return replace(self, ignore=kept or None) if self.ignore else self


def _is_key(item: Key) -> bool:
    return isinstance(item, int) or item == TRANSPARENT or bool(re.fullmatch("#[0-9a-f]{6}", item))


def _ignored(item: Any) -> Key:
    if isinstance(item, str):
        return item.lower() if item.startswith("#") else item
    if type(item) is int:
        return item
    try:
        return hex_colour(item)
    except (TypeError, ValueError):
        raise UserError(
            f"data.ignore has {item!r}. Give class names, mask values or colours, as in "
            "data.ignore=[Void,255,[224,224,192]]."
        ) from None
