"""Data sets, label decoding and transforms. ``sets/`` has the built-in sets."""

import io
import pickle
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import cloudpickle

from unpoolx import plugins, registry
from unpoolx.data.source import VOID, MaskedImages, SegmentationSource, Source
from unpoolx.errors import UserError

__all__ = ["VOID", "MaskedImages", "SegmentationSource", "create", "names"]


def names() -> list[str]:
    return registry.names("data")


def create(name: str, **arguments: Any) -> Source:
    """Open a data set. The arguments are the keys of its config, and plain values."""
    if "root" not in registry.keywords("data", name) and arguments.get("root") is None:
        arguments.pop("root", None)  # the commands that read a checkpoint offer it to every set
    source = registry.lookup("data", name)(**registry.bind("data", name, arguments))
    if not isinstance(source, Source) or "class_names" not in dir(source):  # it may be lazy
        raise UserError(
            f"The data set {name} must be an unpoolx.data.SegmentationSource that sets its "
            "class_names. docs/extending.md shows one."
        )
    source.name, source.arguments = name, arguments | source.decisions()
    if isinstance(source, SegmentationSource) and not hasattr(source, "class_colours"):
        from unpoolx.data.sets.voc import palette_colour

        source.class_colours = [palette_colour(k) for k in range(len(source.class_names))]
    if not registry.is_built_in(type(source)):
        ForkingPickler.register(type(source), _for_worker)
    return source


class _Pickler(cloudpickle.Pickler):
    """Hands over shared memory and tensors as multiprocessing does, without a copy."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.reducers: Any = ForkingPickler(io.BytesIO()).dispatch_table

    def reducer_override(self, value: object) -> Any:
        reduce = self.reducers.get(type(value), _for_worker)
        return super().reducer_override(value) if reduce is _for_worker else reduce(value)


def _for_worker(source: Source) -> tuple[Any, ...]:
    """A spawned worker cannot import a class of a plugin file or of a notebook by its name."""
    _Pickler(pickled := io.BytesIO()).dump(source)
    return _in_worker, (plugins.files, pickled.getvalue())


def _in_worker(files: list[Path], pickled: bytes) -> Source:
    for file in files:
        plugins.import_file(file)
    return pickle.loads(pickled)
