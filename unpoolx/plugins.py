"""Imports a user's code, which registers its parts. Only the environment says what to import."""

import functools
import hashlib
import importlib
import importlib.util
import inspect
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from unpoolx.errors import UserError

VARIABLE, ENTRY_POINTS = "UNPOOLX_PLUGINS", "unpoolx.plugins"

files: list[Path] = []  # those that were imported
_found: set[str] = set()


def load() -> None:
    _load_entry_points()
    for entry in _entries():
        path = Path(os.path.expanduser(entry))  # noqa: PTH111 (Path's raises for an unknown ~user)
        path = path / "__init__.py" if path.is_dir() else path
        is_module = not entry.endswith(".py") and all(map(str.isidentifier, entry.split(".")))
        try:
            if path.suffix == ".py" and path.is_file() and not is_module:
                import_file(path.resolve())
            elif is_module and (entry in sys.modules or _is_importable(entry)):
                importlib.import_module(entry)
            elif entry not in _found:  # the working folder may have changed since
                raise FileNotFoundError(entry)
        except (Exception, SystemExit) as error:
            if isinstance(error, FileNotFoundError) and error.args == (entry,):
                raise UserError(
                    f"{VARIABLE} names {entry}, which is neither a .py file nor a module that "
                    "Python finds. Give a path, such as ./parts.py."
                ) from None
            raise UserError(f"The plugin {entry} of {VARIABLE} failed: {_cause(error)}") from error
        _found.add(entry)


def import_file(path: Path) -> None:
    """Import it under a name of its own, so that a json.py hides no module."""
    stem = re.sub(r"\W", "_", path.stem)
    name = f"unpoolx_plugin_{stem}_{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}"
    if name in sys.modules:
        return
    if str(path.parent) not in sys.path and stem != "__init__":
        sys.path.append(str(path.parent))  # for its neighbours; last, so that they hide nothing
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    files.append(path)


def _entries() -> Iterator[str]:
    for entry in os.environ.get(VARIABLE, "").split(os.pathsep):
        yield from filter(
            None, map(str.strip, [entry] if os.path.lexists(entry) else entry.split(","))
        )


def _is_importable(module: str) -> bool:
    return importlib.util.find_spec(module.partition(".")[0]) is not None


@functools.cache
def _entry_points() -> list[metadata.EntryPoint]:
    """Those that are still to be loaded."""
    return list(metadata.entry_points(group=ENTRY_POINTS))


def _load_entry_points() -> None:
    while _entry_points():
        point = _entry_points().pop(0)
        try:
            loaded = point.load()
            if inspect.isfunction(loaded) and not inspect.signature(loaded).parameters:
                loaded()  # package:register_all
        except Exception as error:  # nobody asked for this one, so it must not stop other work
            warnings.warn(f"The plugin {point.value} failed: {_cause(error)}", stacklevel=2)


def _cause(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.name == "<module>"][:1]
    place = "".join(f" ({frame.filename}, line {frame.lineno})" for frame in own)
    return f"{type(error).__name__}: {error}{place}"
