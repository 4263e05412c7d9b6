"""What tasks may ask of a data set."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from torch import Tensor

from unpoolx.data.bands import Bands
from unpoolx.errors import unknown_choice

VOID = 255  # the mask value of pixels that are neither trained on nor scored

Colour = tuple[int, int, int]
Split = TypeVar("Split")


class Source(ABC, Generic[Split]):
    """A data set with named splits. It pickles, for loader workers.

    The constructor takes `root` and the other keys of the set's config. It needs no split to be
    on disk before that split is asked for, so a test folder alone can be scored.
    """

    tasks: ClassVar[tuple[str, ...]]  # the tasks that can use it
    generated: ClassVar[bool] = False
    splits: tuple[str, ...] = ("train", "val", "test")  # those that have labels
    note: str | None = None  # what a reader of its scores must know, such as what "val" is
    warnings: Sequence[str] = ()  # what it has printed as such
    class_names: list[str]
    name: str
    arguments: dict[str, Any]  # open it again the same way; checkpoints keep them

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise unknown_choice("split", name, self.splits)
        opened: dict[str, Split] = vars(self).setdefault("_opened", {})
        if name not in opened:
            opened[name] = self.open_split(name)
        return opened[name]

    @abstractmethod
    def open_split(self, name: str) -> Split: ...

    def image_groups(self, split: str) -> Sequence[Hashable] | None:
        """Each image's group, where some resemble each other and so are not independent."""
        return None

    def decisions(self) -> dict[str, Any]:
        """Plain arguments that the source worked out itself, and that must not change later."""
        return {}

    def listing(self) -> dict[str, list[str]] | None:
        """The images of each split, for a run's splits.json, if the source chose them itself."""
        return None


class MaskedImages(ABC):
    """One split of a segmentation set."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def image(self, index: int) -> Tensor:
        """RGB, uint8, 3 x H x W; or float32, C x H x W, if the source has other `bands`."""

    @abstractmethod
    def mask(self, index: int) -> Tensor:
        """Class indices or `VOID`, uint8, H x W."""

    def image_name(self, index: int) -> str:
        """What tables of per-image scores call it."""
        return str(index)


class SegmentationSource(Source[MaskedImages]):
    tasks = ("segmentation",)
    class_colours: list[Colour]
    bands: Bands | None = None  # None is 8-bit RGB, as a viewer shows any file
