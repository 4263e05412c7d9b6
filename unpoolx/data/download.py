"""Downloads public data sets into the user's cache. A set's folder is complete or absent."""

import hashlib
import os
import shutil
import ssl
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any

from filelock import FileLock, Timeout
from tqdm import tqdm

from unpoolx.data.roots import Layout
from unpoolx.errors import UserError
from unpoolx.messages import stderr_log

CACHE_VARIABLE = "UNPOOLX_DATA"
TIMEOUT = 15  # seconds of silence from a server
TARS = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".deb")


@dataclass(frozen=True)
class Archive:
    """A file on the web. Zip, tar and Debian files are unpacked, and others kept as they are."""

    url: str
    md5: str | None = None
    into: str = ""  # the subfolder that takes its content

    @property
    def file_name(self) -> str:
        return self.url.rsplit("/", 1)[-1]


def cache_folder() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "unpoolx" / "data"


def obtain(
    root: str | Path | None,
    name: str,
    layout: Layout,
    archives: Sequence[Archive],
    check: Callable[[Path], None] | None = None,
) -> Path:
    """The set's own folder: under `root`, or without one in the cache, downloaded if need be.

    `check` is given a fresh download's folder, and raises `UserError` to reject it.
    """
    if root is not None:
        return layout.find(root)
    target = cache_folder() / name
    if not _is_filled(target):
        try:
            _install_once(target, layout, archives, check)
        except (OSError, UserError) as error:
            wanted = "\n".join(
                f"    {archive.url}" + (f" (into {archive.into}/)" if archive.into else "")
                for archive in archives
            )
            raise layout.error(
                f"Could not download {layout.title} to {target}: {str(error).rstrip('.')}.\n"
                f"Try again (${CACHE_VARIABLE} moves the cache), or fetch and unpack by hand:\n"
                f"{wanted}"
            ) from error
    return layout.find(target)


def require_labels(pairs: Sequence[tuple[Path, Path]], sha256: str) -> None:
    """A `check` for GitHub's archives, which are built on demand and so have no fixed sum."""
    digest = hashlib.sha256()
    for _, label in pairs:
        digest.update(label.read_bytes())
    if digest.hexdigest() != sha256:
        raise UserError("its labels differ from the published ones")


def _is_filled(folder: Path) -> bool:
    return any(folder.glob("*"))


def _install_once(
    target: Path,
    layout: Layout,
    archives: Sequence[Archive],
    check: Callable[[Path], None] | None,
) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # The system frees this lock when its holder dies, and the next holder clears what was left.
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    staging = target.with_name(f".{target.name}.partial")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        stderr_log.info(f"Waiting for another process to download {layout.title}.")
        lock.acquire()
    try:
        if _is_filled(target):
            return
        shutil.rmtree(staging, ignore_errors=True)
        content = staging / "content"
        stderr_log.info(f"Downloading {layout.title} to {target}")
        for archive in archives:
            file = _download(archive, staging)
            _unpack(file, content / archive.into)
            file.unlink()
        try:
            folder = layout.find(content)
        except UserError:
            raise UserError("the download does not hold the expected files") from None
        if check:
            check(folder)
        if target.is_dir():
            target.rmdir()
        content.rename(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        lock.release()


def _download(archive: Archive, folder: Path) -> Path:
    import pooch  # slow to import

    pooch.get_logger().setLevel("WARNING")  # its notes are meant for a package's authors
    trusted = ssl.get_default_verify_paths()  # the system's certificates may include a proxy's
    downloader = pooch.HTTPDownloader(
        progressbar=True,
        chunk_size=1 << 16,
        timeout=TIMEOUT,
        headers={"User-Agent": "unpoolx", "Accept-Encoding": "identity"},
        hooks={"response": _keep_compressed},
        verify=trusted.cafile or trusted.capath or True,
    )
    name, known_hash = archive.file_name, archive.md5 and f"md5:{archive.md5}"
    try:
        return Path(pooch.retrieve(archive.url, known_hash, name, folder, downloader=downloader))
    except (OSError, ValueError) as error:  # the second is for a wrong sum
        raise UserError(f"{name} could not be fetched: {error}") from error


def _keep_compressed(response: Any, **_: object) -> None:
    """Some servers label a .gz file as encoded, but its sum is that of the file as it is."""
    response.raw.headers.discard("Content-Encoding")


def _unpack(file: Path, folder: Path) -> None:
    """Write the archive's plain files, and only below `folder`: no links, devices or modes."""
    try:
        for name, content in tqdm(_files(file), desc="Unpacking", unit=" files", leave=False):
            as_windows = PureWindowsPath(name)  # knows both separators, and drives
            if as_windows.anchor or ".." in as_windows.parts:
                raise UserError(f"{file.name} holds {name!r}, which points outside its folder")
            path = folder / PurePosixPath(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with content, path.open("wb") as out:
                shutil.copyfileobj(content, out)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{file.name} is damaged, or is not an archive") from error


def _files(file: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if file.suffix == ".zip":
        with zipfile.ZipFile(file) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, zipped.open(entry)
    elif file.name.endswith(TARS):
        with file.open("rb") as stream:
            if file.suffix == ".deb":
                _seek_debian_data(stream)
            with tarfile.open(fileobj=stream, mode="r|*") as tar:
                for member in tar:
                    if member.isfile() and (content := tar.extractfile(member)):
                        yield member.name, content
    else:
        yield file.name, file.open("rb")  # copied, since only its owner may read what pooch writes


def _seek_debian_data(stream: IO[bytes]) -> None:
    """A package is an ar archive: 8 bytes, and then each member after a header of 60."""
    stream.seek(8)
    while (header := stream.read(60)) and not header.startswith(b"data.tar"):
        size = int(header[48:58])
        stream.seek(size + size % 2, os.SEEK_CUR)
