"""What tasks may ask of a data set."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence, Set
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from torch import Tensor

from unpoolx import registry
from unpoolx.data.class_names import find_background
from unpoolx.data.fingerprints import Fingerprint, digest, name_digest, perceptual_hash
from unpoolx.data.formats.bands import Bands
from unpoolx.data.parallel import in_parallel, read_seeded
from unpoolx.errors import UserError, unknown_choice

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
        return self.whole_split(name)

    def whole_split(self, name: str) -> Split:
        """With any images that were left out."""
        if name not in self.splits:
            raise unknown_choice("split", name, self.splits)
        opened: dict[str, Split] = vars(self).setdefault("_opened", {})
        if name not in opened:
            opened[name] = self.open_split(name)
        return opened[name]

    @abstractmethod
    def open_split(self, name: str) -> Split: ...

    def is_open(self, split: str) -> bool:
        return split in vars(self).get("_opened", ())

    @property
    def keeps_fingerprints(self) -> bool:
        """Whether checkpoints do. If not, the set's arguments say which images are trained on."""
        return False

    def fingerprints(self, split: str) -> list[Fingerprint]:
        """One for each image of the whole split; none if no keys can put an image in two splits."""
        found: dict[str, list[Fingerprint]] = vars(self).setdefault("_fingerprints", {})
        if split not in found:
            self.split(split)
            found[split] = self.find_fingerprints(split)
        return found[split]

    def find_fingerprints(self, split: str) -> list[Fingerprint]:
        if self.generated:
            return []
        images: Any = self.whole_split(split)
        if not registry.is_built_in(type(self)):  # its names may be indices, and threads unsafe
            pixels = read_seeded(images.image, len(images), f"Reading {split}")
            return [Fingerprint("", digest(each)) for each in pixels]

        def of(index: int) -> Fingerprint:
            pixels = images.image(index).numpy()
            if not isinstance(images, MaskedImages):
                return Fingerprint("", digest(pixels))
            name = name_digest(Path(images.image_name(index)).stem.casefold())
            return Fingerprint(name, digest(pixels), perceptual_hash(pixels))

        return list(in_parallel(of, range(len(images)), f"Reading {split}"))

    def left_out(self, split: str) -> Set[int]:
        """Indices into the whole split."""
        return vars(self).get("_left_out", {}).get(split, frozenset())

    def leave_out(self, split: str, trained: Set[int]) -> None:
        """Take these images, which a model was trained on, out of a held-out split."""
        raise UserError(
            f"The weights were trained on {len(trained):,} of the images in {self.name}'s {split} "
            "split. Repeat the data keys that they were trained with."
        )

    def image_groups(self, split: str) -> Sequence[Hashable] | None:
        """Each image's group, where some resemble each other and so are not independent."""
        return None

    def decisions(self) -> dict[str, Any]:
        """Plain arguments that the source worked out itself, and that must not change later."""
        return {}

    def credits(self) -> dict[str, str]:
        """By class, the author and licence of what its images show."""
        return {}

    def description(self) -> str | None:
        """How the source reads its files, as YAML for a run's data_spec.yaml."""
        return None

    def listing(self) -> dict[str, list[str]] | None:
        """The images of each split, for a run's splits.json, if the source chose them itself."""
        return None


class Origin(NamedTuple):
    """The files that a sample is read from."""

    image: str
    mask: str | None = None
    page: int | None = None  # of a stack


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

    def origin(self, index: int) -> Origin:
        return Origin(self.image_name(index))

    def spacing(self, index: int) -> tuple[float, ...] | None:
        """The lengths of a step between pages, rows and columns, if the file states them."""
        return None


class Subset(MaskedImages):
    def __init__(self, whole: MaskedImages, indices: Sequence[int]) -> None:
        self.whole, self.indices = whole, indices

    def __len__(self) -> int:
        return len(self.indices)

    def image(self, index: int) -> Tensor:
        return self.whole.image(self.indices[index])

    def mask(self, index: int) -> Tensor:
        return self.whole.mask(self.indices[index])

    def image_name(self, index: int) -> str:
        return self.whole.image_name(self.indices[index])

    def origin(self, index: int) -> Origin:
        return self.whole.origin(self.indices[index])

    def spacing(self, index: int) -> tuple[float, ...] | None:
        return self.whole.spacing(self.indices[index])


class SegmentationSource(Source[MaskedImages]):
    tasks = ("segmentation",)
    class_colours: list[Colour]
    bands: Bands | None = None  # None is 8-bit RGB, as a viewer shows any file

    @cached_property
    def background_class(self) -> int | None:
        """The index of the class that `foreground_dice` leaves out."""
        return find_background(self.class_names)

    @property
    def keeps_fingerprints(self) -> bool:
        return not self.generated

    def split(self, name: str) -> MaskedImages:
        return vars(self).get("_subsets", {}).get(name) or self.whole_split(name)

    def leave_out(self, split: str, trained: Set[int]) -> None:
        whole, trained = self.whole_split(split), trained | self.left_out(split)
        if not (kept := [index for index in range(len(whole)) if index not in trained]):
            raise UserError(
                f"The weights were trained on all {len(whole):,} images of the {split} split, such "
                f"as {whole.image_name(0)}, or on copies of them. Hold out other images; with "
                "init=, repeat that run's splits."
            )
        vars(self).setdefault("_left_out", {})[split] = trained
        vars(self).setdefault("_subsets", {})[split] = Subset(whole, kept)
