"""Lists the files below a root, and reads names for a split (``val``) or a role (``masks``)."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from unpoolx.data.images import IMAGE_SUFFIXES
from unpoolx.data.roots import is_litter
from unpoolx.errors import UserError

MAX_DEPTH = 8
MAX_FOLDERS = 200_000  # so that a root like / is refused

# A phone's photos get an error, not silence.
PICTURE_SUFFIXES = IMAGE_SUFFIXES | {".heic", ".heif", ".nii", ".nii.gz"}
EXTENSION = "|".join(map(re.escape, sorted(PICTURE_SUFFIXES, reverse=True)))
SPLITS = {"train": "train(?:ing)?", "val": "val(?:idation|idate|id)?|dev", "test": "test(?:ing)?"}
_DECATHLON = {"tr": "train", "ts": "test"}  # as in imagesTr, which nnU-Net has too
SPLIT_WORD = "|".join([*SPLITS.values(), *_DECATHLON])
_ROLES = {  # the first that matches a word of the name
    "other": r"objects?|instances?|vis|viz|visuali[sz]ations?|overlays?|previews?|pred(iction)?s?",
    "masks": r"masks?|labels?|labell?ed|annotations?|annot?s?|anns?|gts?|ground|groundtruths?|segs?"
    r"|segmentations?|segmentationclass|segmented|semantic|targets?|trimaps?",
    "images": r"(jpeg)?images?|imgs?|photos?|pictures?|frames?|rgb|stills|inputs?",
}
_FILLER = {"set", "data", "dataset", "split", "dir", "folder"}
_WORD = re.compile(
    r"(?i:^(?:train|val|valid|test)(?=annot|mask|label|im))|[A-Z]?[a-z]+|[A-Z]+(?![a-z])"
)
_SYSTEM_FOLDERS = {"@eadir", "$recycle.bin", "system volume information", "__pycache__"}
_EXTENSIONS = re.compile(rf"(?<=.)(?:{EXTENSION})+$", re.I)


class File(NamedTuple):
    path: Path
    folders: tuple[str, ...]  # from the root down
    split: str | None = None

    @property
    def address(self) -> str:
        """What patterns are matched against."""
        return unicodedata.normalize("NFC", "/".join((*self.folders, self.path.name)))


class Tree(NamedTuple):
    root: Path
    pictures: list[File]
    others: list[File]
    split_folders: dict[Path, str]


def fold(text: str) -> str:
    """Without letter case, and with accents composed: macOS stores them apart from the letter."""
    return unicodedata.normalize("NFC", text).casefold()


def bare_name(name: str) -> str:
    """Without image extensions, of which a mask may have two: ``a.jpg.png``."""
    return unicodedata.normalize("NFC", _EXTENSIONS.sub("", name))


def shared_length(sequences: Sequence[Sequence[str]]) -> int:
    """Of the start that they all have."""
    return len([*takewhile(lambda column: len(set(column)) == 1, zip(*sequences, strict=False))])


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@functools.lru_cache(4096)
def role_named(name: str) -> str | None:
    words = words_of(name)
    return next((r for r in _ROLES if any(re.fullmatch(_ROLES[r], w) for w in words)), None)


def split_named(word: str) -> str | None:
    named = (split for split, words in SPLITS.items() if re.fullmatch(words, word.lower()))
    return next(named, _DECATHLON.get(word.lower()))


@functools.lru_cache(4096)
def split_within(name: str) -> tuple[str | None, str]:
    """The one split that a name mentions, and the name with ``{split}`` in its place."""
    found = [
        word
        for word in _WORD.finditer(name)
        if split_named(word[0])
        and (len(word[0]) > 2 or name[: word.start()] in ("images", "labels"))
    ]
    if len({split_named(word[0]) for word in found}) != 1:
        return None, name
    return split_named(found[0][0]), f"{name[: found[0].start()]}{{split}}{name[found[0].end() :]}"


@functools.lru_cache(4096)
def split_of_folder(name: str) -> str | None:
    """``val``, ``val_set`` and ``valannot`` name a split, and ``test tubes`` does not."""
    split, rest = split_within(name)
    return split if role_named(name) or set(words_of(rest)) <= _FILLER else None


def walk(root: Path) -> Tree:
    tree = Tree(root, [], [], {})
    for count, (folder, names) in enumerate(_descend(File(root, ()), ())):
        if count == MAX_FOLDERS:
            raise UserError(
                f"{root} holds more than {MAX_FOLDERS:,} folders. Set data.root to the data set's "
                "own folder."
            )
        if folder.split:
            tree.split_folders[folder.path] = folder.split
        for name in names:
            files = tree.pictures if _EXTENSIONS.search(name) else tree.others
            files.append(folder._replace(path=folder.path / name))
    return tree


def _descend(folder: File, above: tuple[Path, ...]) -> Iterator[tuple[File, list[str]]]:
    real = folder.path.resolve()
    if real in above or len(above) > MAX_DEPTH:  # a link may lead back up
        return
    try:
        with os.scandir(folder.path) as scan:
            entries = sorted(
                (entry.name, entry.is_dir())
                for entry in scan
                if not is_litter(Path(entry.name)) and entry.name.lower() not in _SYSTEM_FOLDERS
            )
    except OSError as error:
        if folder.split or not above or any(map(role_named, folder.folders)):
            raise UserError(f"Cannot list {folder.path}: {error.strerror}.") from None
        return
    yield folder, [name for name, is_folder in entries if not is_folder]
    for name in (name for name, is_folder in entries if is_folder):
        split = split_of_folder(name) or folder.split
        yield from _descend(
            File(folder.path / name, (*folder.folders, name), split), (*above, real)
        )
