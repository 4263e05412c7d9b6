"""Writing files so that a kill or a full disk never leaves half of one."""

import errno
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from unpoolx.errors import UserError

MAX_NAME_BYTES = 255


class WriteError(UserError):
    """Unlike a file that cannot be read, it would befall the next file too."""


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk."""
    try:
        is_stream = path.parent == Path("/dev") or path.is_fifo()  # /dev/null must not be replaced
        with path.open("wb") if is_stream else _written_aside(path) as file:
            yield file
    except (OSError, RuntimeError) as error:
        # torch.save buries a failed write under a RuntimeError of its own.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise write_error(path, cause) from error


def _partial_path(path: Path) -> Path:
    """The hidden name that `path` has until it is whole."""
    name = f".{path.name}.partial"
    if len(os.fsencode(name)) > MAX_NAME_BYTES:
        name = f".{hashlib.sha256(os.fsencode(name)).hexdigest()}.partial"
    return path.with_name(name)


@contextmanager
def _written_aside(path: Path) -> Iterator[BinaryIO]:
    partial = _partial_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_error(path: Path, cause: OSError) -> WriteError:
    is_full = cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return WriteError(
        f"Could not write {path}: {cause.strerror or cause}. What was saved before is unharmed. "
        f"{'Free some space, or choose' if is_full else 'Choose'} another place."
    )


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")
