"""Writing files so that no kill or full disk leaves half of one, and no user's file is lost.

A command writes its outputs through an `Author`. The plain functions replace whatever is there,
and are for the state that a locked run folder owns, and for maintainers' scripts.
"""

import errno
import hashlib
import json
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from unpoolx import seals
from unpoolx.errors import UserError
from unpoolx.messages import log
from unpoolx.seals import NOTHING, Seal

MAX_NAME_BYTES = 255

Opener = Callable[[Path], AbstractContextManager[BinaryIO]]


class WriteError(UserError):
    """It ends a command, unlike a file that cannot be read."""


@dataclass(frozen=True)
class Author:
    """A command as the writer of its outputs.

    It replaces only a file that it wrote itself and that is unchanged since, and only once the new
    one is whole. Call `require_replaceable` before the work; each write checks again as it ends.
    With a `source`, the earlier file must also come from that path, or from the same content.
    """

    command: str
    source: Path | None = None

    def require_replaceable(self, *paths: Path) -> None:
        files = [path for path in paths if not _is_stream(path)]
        for folder in {path.parent for path in files}:
            _require_folder(folder)
        for path in files:
            with _naming_failures(path):
                obstacle = self._obstacle(path)
            if obstacle:
                raise WriteError(
                    f"The output {path} {obstacle}. It is left as it is: move or delete it, or "
                    "choose another place."
                )

    def wrote(self, path: Path) -> bool:
        """Whether `path` is as this command left it."""
        seal = _seal_of(path)
        return seal is not None and seal.command == self.command

    def replacing(self, path: Path) -> AbstractContextManager[BinaryIO]:
        return _replacing(path, partial(self._seal, path))

    def write_text(self, path: Path, text: str) -> None:
        with self.replacing(path) as file:
            file.write(text.encode())

    def write_json(self, path: Path, content: Any) -> None:
        self.write_text(path, json_text(content))

    @contextmanager
    def replacing_series(
        self, folder: Path, earlier: Callable[[Path], Iterable[Path]]
    ) -> Iterator[Opener]:
        """Opens files of `folder` that take the place of its `earlier` ones once all are whole."""
        aside, written = folder / ".series.partial", list[Path]()

        @contextmanager
        def opened(path: Path) -> Iterator[BinaryIO]:
            with _naming_failures(path), _synced(aside / path.name, partial(self._seal, path)) as f:
                yield f
            written.append(path)

        is_new = not folder.exists()
        try:
            with _naming_failures(folder), _locked(lock := folder / ".series.lock"):
                try:
                    aside.mkdir(exist_ok=True)  # a killed run leaves its own
                    yield opened
                    self.require_replaceable(*(before := set(earlier(folder))))
                    for path in written:
                        (aside / path.name).replace(path)
                    for path in before.difference(written):
                        path.unlink()
                finally:
                    shutil.rmtree(aside, ignore_errors=True)
                    lock.unlink(missing_ok=True)
        finally:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()

    def _obstacle(self, path: Path) -> str | None:
        if not os.path.lexists(path):
            return None
        if path.is_symlink() or path.is_dir():
            return "is a link" if path.is_symlink() else "is a folder"
        seal = _seal_of(path)
        if seal is None or seal.command != self.command:
            return (
                f"would replace a file that {self.command} did not write, or one changed since "
                "(or left by an earlier release, which kept no proof of either)"
            )
        if not path.stat().st_mode & stat.S_IWUSR:
            return "is write-protected"
        if seal.source_path != self._source_path and (
            seal.source_content == NOTHING or seal.source_content != self._source_content
        ):
            return f"was made from another file than {self.source}"
        return None

    def _seal(self, path: Path, whole: Path) -> None:
        """Seal the file `whole`, which is about to become `path`."""
        seal = Seal(self.command, self._source_path, self._source_content, seals.file_digest(whole))
        self.require_replaceable(path)
        if not seals.embed(whole, seal):
            _list_seals(path, seal, _seal_of(path))  # a kill may yet leave the earlier file

    @cached_property
    def _source_path(self) -> str:
        return seals.digest(os.fsencode(self.source.absolute())) if self.source else NOTHING

    @cached_property
    def _source_content(self) -> str:
        with suppress(OSError):
            if self.source and self.source.is_file():  # a pipe can be read only once
                return seals.file_digest(self.source)
        return NOTHING


@dataclass(frozen=True)
class Reports:
    """Outputs of fixed names beside a command's runs, where the command must be able to go on.

    Earlier releases left them without seals, so nobody can tell whether they were edited. Those
    are moved aside. Any others are replaced as the author's own, or not at all.
    """

    author: Author
    summary: Path  # a JSON file, which has a seal beside it unless an earlier release wrote it
    others: list[Path]
    has_runs: bool

    def require_replaceable(self) -> None:
        if not self._are_unsealed():
            self.author.require_replaceable(*self.others, self.summary)

    def make_room(self) -> None:
        """Call this just before they are written."""
        if self._are_unsealed():
            found = [path for path in (*self.others, self.summary) if path.is_file()]
            keep_copies(*found)
            for path in found:
                path.unlink()
        self.require_replaceable()

    def _are_unsealed(self) -> bool:
        is_sealed = _hidden(self.summary, "seal").exists()
        return self.has_runs and self.summary.is_file() and not is_sealed


def keep_copies(*paths: Path) -> None:
    """Copy files of one folder, which may hold a user's edits, into a new folder there."""
    places = (paths[0].with_name(f"earlier_{number}") for number in count(1))
    folder = next(place for place in places if not os.path.lexists(place))
    for path in paths:
        with replacing(folder / path.name) as copy:
            copy.write(path.read_bytes())
    log.info(f"Kept in {folder}, in case of edits: {', '.join(path.name for path in paths)}")


def _seal_of(path: Path) -> Seal | None:
    if not path.is_file():
        return None
    return seals.embedded(path) or seals.listed(path, _hidden(path, "seal"))


def _list_seals(path: Path, *listed: Seal | None) -> None:
    with replacing(_hidden(path, "seal")) as file:
        file.writelines(seal.text() + b"\n" for seal in listed if seal)


def _require_folder(folder: Path) -> None:
    """That files can be made in `folder`, which need not exist yet."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise WriteError(f"{nearest} is a file, where a folder must go. Choose another place.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise WriteError(f"The folder {nearest} may not be written to. Choose another place.")


def replacing(path: Path) -> AbstractContextManager[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk."""
    return _replacing(path, lambda whole: None)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json_text(content))


def json_text(content: Any) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"


@contextmanager
def _replacing(path: Path, finish: Callable[[Path], None]) -> Iterator[BinaryIO]:
    with _naming_failures(path):
        if _is_stream(path):
            with path.open("wb") as file:
                yield file
            return
        with _locked(aside := _hidden(path, "partial")):
            try:
                with _synced(aside, finish) as file:
                    yield file
                aside.replace(path)
            except BaseException:
                with suppress(OSError):
                    aside.unlink()
                raise


def _is_stream(path: Path) -> bool:
    """Such as /dev/null, which is written to and never replaced."""
    with suppress(OSError):
        return path.is_fifo() or path.is_char_device() or str(path.parent) in ("/dev", "/dev/fd")
    return False


def _hidden(path: Path, suffix: str) -> Path:
    name = f".{path.name}.{suffix}"
    if len(os.fsencode(name)) > MAX_NAME_BYTES:
        name = f".{hashlib.sha256(os.fsencode(name)).hexdigest()}.{suffix}"
    return path.with_name(name)


@contextmanager
def _synced(path: Path, finish: Callable[[Path], None]) -> Iterator[BinaryIO]:
    with path.open("wb") as file:
        yield file
        file.flush()
        finish(path)
        os.fsync(file.fileno())


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Wait for the other writers of `path`, which its holder ends by moving or deleting."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        yield
        return
    import fcntl

    while True:
        with path.open("ab") as file:
            with suppress(OSError):  # a file system that has no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            if is_open_as(path, file.fileno()):
                yield
                return


def is_open_as(path: Path, descriptor: int) -> bool:
    """False if the last holder of a lock removed its file after we had opened it."""
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False


@contextmanager
def _naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        # torch.save buries a failed write under a RuntimeError of its own.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise write_error(path, cause) from error


def write_error(path: Path, cause: OSError) -> WriteError:
    is_full = cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return WriteError(
        f"Could not write {path}: {cause.strerror or cause}. What was saved before is unharmed. "
        f"{'Free some space, or choose' if is_full else 'Choose'} another place."
    )
