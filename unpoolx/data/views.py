"""Sets of objects seen from known views: what the generator learns from."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from unpoolx.checks import check_whole
from unpoolx.data.fingerprints import Fingerprint, digest
from unpoolx.data.labelled import ImageSource, LabelledImages
from unpoolx.errors import UserError
from unpoolx.limits import limit

Models = int | list[str] | None


class View(NamedTuple):
    label: int
    azimuth: float  # degrees
    elevation: float
    path: str = ""  # of its file, if it has one


class Views(LabelledImages):
    """One split. `load` gives a view's image on black, with its mask as one more plane."""

    def __init__(
        self,
        views: Sequence[View],
        load: Callable[[View], np.ndarray],
        shape: tuple[int, ...] | None = None,
    ) -> None:
        super().__init__(np.array([view.label for view in views]), shape)
        self.views, self._load = views, load
        self.angles = np.array([(view.azimuth, view.elevation) for view in views], dtype=float)

    def load(self, index: int) -> np.ndarray:
        return self._load(self.views[index])

    def image(self, index: int) -> Tensor:
        return self.planes(index)[:-1]

    def nearest(self, label: int, azimuth: float, elevation: float) -> int:
        """This object's view whose camera stands at the smallest angle; of equals, the first."""
        (own,) = np.nonzero(self.labels == label)
        turn, rise = np.radians(self.angles[own]).T
        azimuth, elevation = np.radians((azimuth, elevation))
        level = np.cos(rise) * np.cos(elevation) * np.cos(turn - azimuth)
        cosines = level + np.sin(rise) * np.sin(elevation)
        return int(own[np.argmax(cosines > cosines.max() - 1e-12)])


class ViewSource(ImageSource[Views]):
    """Splits by azimuth: of every `hold_out` azimuths, one is for validation and one for test.

    A held-out azimuth is held out for every object and elevation, so training never sees it.
    """

    tasks = ("generation", "reconstruction")

    def __init__(self, size: int, hold_out: int) -> None:
        check_whole("data.size", size, 8, 1024)
        check_whole("data.hold_out", hold_out, 4)
        self.size, self.hold_out = size, hold_out

    @abstractmethod
    def list_views(self) -> list[View]:
        """Every view of every object."""

    @abstractmethod
    def load(self, view: View) -> np.ndarray:
        """The image on black and then the mask, uint8, (channels + 1) x size x size."""

    @cached_property
    def _views_by_split(self) -> dict[str, list[View]]:
        views = self.list_views()
        azimuths = sorted({view.azimuth for view in views})
        held = {self.hold_out // 4: "val", self.hold_out // 4 + self.hold_out // 2: "test"}
        split_of = {
            azimuth: held.get(rank % self.hold_out, "train")
            for rank, azimuth in enumerate(azimuths)
        }
        splits = {
            name: [view for view in views if split_of[view.azimuth] == name] for name in self.splits
        }
        if not all(splits.values()):
            raise UserError(
                f"data.hold_out={self.hold_out} leaves a split empty, as this set has "
                f"{len(azimuths)} azimuths. Lower it (to 4 at least), or add views."
            )
        if unseen := {view.label for view in views} - {view.label for view in splits["train"]}:
            raise UserError(
                f"All views of {self.class_names[min(unseen)]} are held out, so it cannot be "
                "learned. Restore its other views, or change data.hold_out."
            )
        return splits

    def image_groups(self, split: str) -> list[int]:
        return [view.label for view in self._views_by_split[split]]

    def find_fingerprints(self, split: str) -> list[Fingerprint]:
        """A view is the same one at any size."""
        views = (
            (self.class_names[v.label], v.azimuth, v.elevation) for v in self._views_by_split[split]
        )
        return [Fingerprint("", digest(ascii(view).encode())) for view in views]

    def open_split(self, name: str) -> Views:
        return Views(
            self._views_by_split[name], self.load, (self.channels + 1, self.size, self.size)
        )


class ModelSource(ViewSource):
    """Views of 3-D models. `models` is None for all, a count of the first by name, or names."""

    channels = 3

    def __init__(
        self, root: str | None = None, size: int = 128, hold_out: int = 8, models: Models = None
    ) -> None:
        super().__init__(size, hold_out)
        if isinstance(models, list | tuple):
            models = [str(name) for name in models]
            if not models or len(set(models)) < len(models):
                raise UserError("data.models must name at least one model, and each only once.")
        elif models is not None:
            check_whole("data.models, unless a list of names,", models, 1, limit("data.models"))
        self.root, self.models = root, models

    def choose(self, found: Iterable[str], folder: Path) -> list[str]:
        found, models = sorted(found), self.models
        if isinstance(models, list):
            if missing := set(models) - set(found):
                raise UserError(f"{folder} lacks {min(missing)}, named in data.models.")
            return models
        if models and models > len(found):
            raise UserError(f"data.models is {models}, but {folder} has {len(found)}. Lower it.")
        return found[:models]

    def decisions(self) -> dict[str, Any]:
        # A model added to a user's folder later must not renumber the classes of a trained network.
        return {} if self.root is None else {"models": self.class_names}


def resized(planes: np.ndarray, size: int) -> np.ndarray:
    """uint8 planes as size x size, smoothed where they shrink."""
    images = (Image.fromarray(p).resize((size, size), Image.Resampling.BILINEAR) for p in planes)
    return np.stack([np.asarray(image) for image in images])
