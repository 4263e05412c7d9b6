"""The proof of which command wrote a file, from what, and that it has not changed since.

A picture, a volume or a video carries its seal where readers skip it, so that a folder of masks
holds only masks. Any other file, such as a CSV table, has its seal in a hidden file beside it.
"""

import hashlib
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

DIGITS = 24  # hexadecimal, of each digest
NOTHING = "0" * DIGITS
CHUNK = 1 << 20
TEXT = re.compile(rb"unpoolx (\S+) +" + rb" ".join([rb"([0-9a-f]{%d})" % DIGITS] * 3))


class Seal(NamedTuple):
    command: str = ""
    source_path: str = NOTHING  # digests, all three
    source_content: str = NOTHING
    content: str = NOTHING  # of the sealed file, less the seal

    def text(self) -> bytes:
        """Always of one length."""
        return "unpoolx {:<12} {} {} {}".format(*self).encode()


def parse(text: bytes) -> list[Seal]:
    return [Seal(*(field.decode("latin-1") for field in each)) for each in TEXT.findall(text)]


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGITS]


def file_digest(path: Path, without: range = range(0)) -> str:
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(min(CHUNK, without.start - file.tell())):
            hashed.update(chunk)
        file.seek(without.stop)
        while chunk := file.read(CHUNK):
            hashed.update(chunk)
    return hashed.hexdigest()[:DIGITS]


def _png_chunk(text: bytes) -> bytes:
    body = b"tEXtSeal\0" + text
    return (len(body) - 4).to_bytes(4, "big") + body + zlib.crc32(body).to_bytes(4, "big")


def _mp4_box(text: bytes) -> bytes:
    return (8 + len(text)).to_bytes(4, "big") + b"free" + text


class Slot(NamedTuple):
    """Where a format has room for a seal."""

    magic: bytes  # a pattern for the file's start
    offset: Callable[[int], int]  # from the size of the file without a seal
    wrap: Callable[[bytes], bytes] = bytes


SLOTS = (
    Slot(rb"\x89PNG", lambda size: size - 12, _png_chunk),  # before IEND
    Slot(rb"II[*+]\0|MM\0[*+]", lambda size: size),  # TIFF
    Slot(rb".{344}n\+1\0|.{4}n\+2\0", lambda size: size),  # NIfTI
    Slot(rb"\x1f\x8b\x08\x10", lambda size: 10),  # gzip whose header has a comment
    Slot(rb".{4}ftyp", lambda size: size, _mp4_box),
)


def _slot_of(file: BinaryIO) -> Slot | None:
    start = file.read(348)
    return next((slot for slot in SLOTS if re.match(slot.magic, start, re.DOTALL)), None)


def embed(path: Path, seal: Seal) -> bool:
    """Put `seal` into the file, if its format has room for one."""
    with path.open("r+b") as file:
        if not (slot := _slot_of(file)):
            return False
        offset = file.seek(slot.offset(file.seek(0, os.SEEK_END)))
        rest = file.read()
        file.seek(offset)
        file.write(slot.wrap(seal.text()) + rest)
    return True


def embedded(path: Path) -> Seal | None:
    """The seal in the file, if it fits the rest."""
    with path.open("rb") as file:
        if not (slot := _slot_of(file)):
            return None
        length = len(slot.wrap(Seal().text()))
        offset = file.seek(max(slot.offset(file.seek(0, os.SEEK_END) - length), 0))
        found = parse(file.read(length))
    without = range(offset, offset + length)
    return next((seal for seal in found if seal.content == file_digest(path, without)), None)


def listed(path: Path, sidecar: Path) -> Seal | None:
    """The seal in `sidecar` that fits the file."""
    if not sidecar.is_file():
        return None
    content = file_digest(path)
    return next((seal for seal in parse(sidecar.read_bytes()) if seal.content == content), None)
