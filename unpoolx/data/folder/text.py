"""Reads a text file, whichever editor or spreadsheet saved it."""

import math
import unicodedata
from pathlib import Path

import charset_normalizer

from unpoolx.errors import UserError

MAX_BYTES = 64 * 2**20

# By rank. A table of a few words is too short to judge by its letters, so the first that fits wins.
# Nearly any bytes fit UTF-16 without a byte-order mark, but a table in it has zero bytes.
_ENCODINGS = {"utf_32": 0, "utf_16": 0, "utf_8": 0, "cp1252": 1, "utf_16_le": 2, "utf_16_be": 2}
_INVISIBLE = str.maketrans({"\ufeff": None, "\u200b": None, "\x1a": None, "\xa0": " "})


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES >> 20} MiB, too much for a list or a table.")
    matches = charset_normalizer.from_bytes(
        content,
        cp_isolation=[name for name, rank in _ENCODINGS.items() if rank < 2 or b"\0" in content],
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    texts = (match for match in matches if "\0" not in str(match))
    best = min(texts, key=lambda match: _ENCODINGS[match.encoding], default=None)
    if best is None or content.startswith((b"{\\rtf", b"PK\x03")):
        raise UserError(f"{path} is not plain text. Save it as CSV or as plain text, in UTF-8.")
    return visible(str(best))


def visible(text: str) -> str:
    """Texts that look the same become the same."""
    return unicodedata.normalize("NFC", text).translate(_INVISIBLE)
