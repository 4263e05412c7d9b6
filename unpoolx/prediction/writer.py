"""Predicting on one file. This is an image's way, which the other kinds of file vary."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from unpoolx.errors import UserError
from unpoolx.files import Author
from unpoolx.prediction.outputs import AUTHOR, SIGNATURE, write_png
from unpoolx.prediction.renderer import PROBABILITIES, Renderer

Sink = Callable[[Any], object]  # takes an output's pictures in turn
Targets = Mapping[str, Path]  # by output folder

MAX_RESULT_PIXELS = 1 << 32  # that are returned in memory, of one file


@dataclass
class Writer:
    file: Path
    renderer: Renderer
    labels: list[str] = field(default_factory=list)  # a classifier's, of the images written

    noun: ClassVar[str] = "image"
    is_series: ClassVar[bool] = False

    @cached_property
    def author(self) -> Author:
        return replace(AUTHOR, source=self.file)

    def suffixes(self) -> dict[str, str]:
        folders = self.renderer.folders
        return {each: ".tif" if each == PROBABILITIES else self.suffix(each) for each in folders}

    def suffix(self, folder: str) -> str:
        return ".png"

    def claims(self, targets: Targets) -> list[Path]:
        """The files that `write` may replace."""
        return list(targets.values())

    def images(self) -> Iterable[Tensor]:
        return self.renderer.reader.pages(self.file)

    def sink(self, folder: str, path: Path) -> AbstractContextManager[Sink]:
        return _png(self.author, path)

    def _sink(self, folder: str, path: Path, first: Any) -> AbstractContextManager[Sink]:
        if folder != PROBABILITIES:
            return self.sink(folder, path)
        return _float_pages(self.author, path, big=self.is_series or first.nbytes > 1 << 31)

    def write(self, targets: Targets) -> None:
        renderer, sinks = self.renderer, {}
        with ExitStack() as stack:
            for image in self.images():
                for folder, picture in renderer.pictures(image, self.is_series).items():
                    if folder not in sinks:  # not before, so that a refused file leaves no folder
                        sinks[folder] = stack.enter_context(
                            self._sink(folder, targets[folder], picture)
                        )
                    sinks[folder](picture)
                if renderer.classifies:
                    self.labels.append(renderer.names[renderer.predictor.classify(image)])

    def result(self) -> Any:
        """A series gives one array, or a list if its images differ in size."""
        results, pixels = [], 0
        for image in self.images():
            self.require_room(pixels := pixels + image[0].numel())
            results.append(self.renderer.result(image))
        if not self.is_series:
            return results[0]
        return np.stack(results) if len(set(map(np.shape, results))) == 1 else results

    def require_room(self, pixels: int) -> None:
        if pixels > MAX_RESULT_PIXELS:
            raise UserError(
                f"{self.file} has more than the {MAX_RESULT_PIXELS:,} pixels that are returned as "
                "an array. Give out=FOLDER."
            )


@contextmanager
def _float_pages(author: Author, path: Path, big: bool) -> Iterator[Sink]:
    """A page for each image, with a band for each class."""
    import tifffile  # slow to import

    options: dict[str, Any] = {"photometric": "minisblack", "planarconfig": "separate"}
    with author.replacing(path) as file, tifffile.TiffWriter(file, bigtiff=big, ome=False) as tiff:
        yield partial(tiff.write, software=SIGNATURE, metadata=None, **options)


@contextmanager
def _png(author: Author, path: Path) -> Iterator[Sink]:
    with author.replacing(path) as file:
        yield lambda picture: write_png(file, picture)
