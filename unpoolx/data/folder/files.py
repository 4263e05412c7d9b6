"""The files below a root, what their names say, and the patterns that select them."""

import csv
import fnmatch
import functools
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from unpoolx.data.images import IMAGE_SUFFIXES
from unpoolx.data.roots import is_litter
from unpoolx.errors import UserError

MAX_DEPTH, MAX_FOLDERS = 8, 200_000  # so that a root like / is refused
MAX_WILDCARDS = 6  # matching takes time to the power of their number
MAX_TEXT_BYTES = 64 * 2**20

# A phone's photos get an error, not silence.
_PICTURES = IMAGE_SUFFIXES | {".heic", ".heif", ".nii", ".nii.gz"}
EXTENSION = "|".join(map(re.escape, sorted(_PICTURES, reverse=True)))
SPLITS = {"train": "train(?:ing)?", "val": "val(?:idation|idate|id)?|dev", "test": "test(?:ing)?"}
_DECATHLON = {"tr": "train", "ts": "test"}  # as in imagesTr, which nnU-Net has too
_PLACEHOLDERS = {
    "split": "|".join([*SPLITS.values(), *_DECATHLON]),
    "class": "[^/]+",
    "band": r"\d+",
}
_ROLES = {
    "masks": r"masks?|labels?|labell?ed|annotations?|annot?s?|anns?|gts?|ground|groundtruths?|segs?"
    r"|segmentations?|segmentationclass|segmented|semantic|targets?|trimaps?",
    "images": r"(jpeg)?images?|imgs?|photos?|pictures?|frames?|rgb|stills|inputs?",
}
_ASIDE = r"objects?|instances?|vis|viz|visuali[sz]ations?|overlays?|previews?|pred(iction)?s?"
_FILLER = {"set", "data", "dataset", "split", "dir", "folder"}
_WORD = re.compile(
    r"(?i:^(?:train|val|valid|test)(?=annot|mask|label|im))|[A-Z]?[a-z]+|[A-Z]+(?![a-z])"
)
_SYSTEM_FOLDERS = {"@eadir", "$recycle.bin", "system volume information", "__pycache__"}
_EXTENSIONS = re.compile(rf"(?<=.)(?:{EXTENSION})+$", re.I)
_WILDCARD = re.compile(r"\*|\?|\[!?[^/][^]/]*\]")
_PART = re.compile(rf"(\*\*/|\{{(?:split|class|band)\}}|(?:(?!\*\*/)(?:{_WILDCARD.pattern}))+)")
_ENDING = re.compile(rf"({EXTENSION}|\.json|\.txt|\.\*)$", re.I)
# By rank. A table of a few words is too short to judge by its letters, so the first that fits wins.
# Nearly any bytes fit UTF-16 without a byte-order mark, but a table in it has many zeros.
_ENCODINGS = {"utf_32": 0, "utf_16": 0, "utf_8": 0, "cp1252": 1, "utf_16_le": 2, "utf_16_be": 2}
_INVISIBLE = str.maketrans({"\ufeff": None, "\u200b": None, "\x1a": None, "\xa0": " "})


class File(NamedTuple):
    address: str  # below the root; what patterns are matched against
    path: Path
    folders: tuple[str, ...]
    split: str | None

    @property
    def is_text(self) -> bool:
        return self.address[-5:].lower().endswith((".json", ".txt"))


class Tree(NamedTuple):
    root: Path
    pictures: list[File]
    others: list[File]
    split_folders: dict[Path, str]


class Match(NamedTuple):
    file: File
    split: str | None  # by the pattern, or else by the file's folders
    keys: tuple[str, ...]  # what the wildcards matched
    label: str | None  # what {class} or {band} matched


def walk(root: Path) -> Tree:
    tree = Tree(root, [], [], {})
    pending: list[tuple[Path, str | None, tuple[Path, ...]]] = [(root, None, ())]
    for folder, split, above in pending:
        if (real := folder.resolve()) in above or len(above) > MAX_DEPTH:  # a link may lead back up
            continue
        if len(pending) > MAX_FOLDERS:
            raise UserError(f"{root} holds over {MAX_FOLDERS:,} folders. Give the data set's own.")
        folders = folder.relative_to(root).parts
        try:
            entries = sorted((entry.name, entry.is_dir()) for entry in os.scandir(folder))
        except OSError as error:
            if split or not above or any(map(role_named, folders)):
                raise UserError(f"Cannot list {folder}: {error.strerror}.") from None
            continue
        if split:
            tree.split_folders[folder] = split
        for name, is_folder in entries:
            if is_litter(path := folder / name) or name.lower() in _SYSTEM_FOLDERS:
                continue
            if is_folder:
                pending.append((path, split_of_folder(name) or split, (*above, real)))
            else:
                address = unicodedata.normalize("NFC", "/".join((*folders, name)))
                files = tree.pictures if _EXTENSIONS.search(name) else tree.others
                files.append(File(address, path, folders, split))
    return tree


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


@functools.lru_cache(4096)
def is_aside(name: str) -> bool:
    """Whether it sounds like a preview, a prediction or an instance mask."""
    return any(re.fullmatch(_ASIDE, word) for word in words_of(name))


def split_named(word: str) -> str | None:
    named = (split for split, words in SPLITS.items() if re.fullmatch(words, word.lower()))
    return next(named, _DECATHLON.get(word.lower()))


@functools.lru_cache(4096)
def split_within(name: str) -> tuple[str | None, str]:
    """The one split that a name mentions, and the name with ``{split}`` in its place."""
    words = (word for word in _WORD.finditer(name) if split_named(word[0]))
    found = [w for w in words if len(w[0]) > 2 or name[: w.start()] in ("images", "labels")]
    if len({split_named(word[0]) for word in found}) != 1:
        return None, name
    return split_named(found[0][0]), f"{name[: found[0].start()]}{{split}}{name[found[0].end() :]}"


def split_of_folder(name: str) -> str | None:
    """``val``, ``val_set`` and ``valannot`` name a split, and ``test tubes`` does not."""
    split, rest = split_within(name)
    return split if split and (role_named(name) or set(words_of(rest)) <= _FILLER) else None


def names_files(pattern: str) -> bool:
    """Whether it can only be meant for files. Others are tried on folders first."""
    return bool(_ENDING.search(pattern) or re.search(r"\||\{(split|class)\}", pattern))


def below(pattern: str, files: Iterable[File]) -> list[File]:
    """The files at any depth in the folders that match."""
    regex = _compile(pattern, folder=True)
    return [file for file in files if regex.search(file.address)]


def select(pattern: str, files: Sequence[File]) -> list[list[Match]]:
    """The matches of each alternative. docs/your-data.md has the syntax."""
    alternatives = pattern.split("|")
    for unwanted in (_compile(each[1:]) for each in alternatives if each.startswith("!")):
        files = [file for file in files if not unwanted.search(file.address)]
    return [_select(_compile(each), files) for each in alternatives if not each.startswith("!")]


def selected(pattern: str, files: Sequence[File]) -> set[File]:
    return {match.file for matches in select(pattern, files) for match in matches}


def _select(regex: re.Pattern[str], files: Sequence[File]) -> list[Match]:
    found = {file: match.groupdict() for file in files if (match := regex.search(file.address))}
    wildcards = [name for name in regex.groupindex if name.startswith("key")]
    # A wildcard that only ever repeats an earlier one, as in ID/images/ID.png, says nothing new.
    columns = [*dict.fromkeys(tuple(bare_name(p[w]) for p in found.values()) for w in wildcards)]
    splits = next((c for c in columns if all(len(w) > 2 and split_named(w) for w in c)), None)
    columns = [column for column in columns if column is not splits] or columns
    matches = []
    for row, (file, parts) in enumerate(found.items()):
        split = split_named(parts["split"]) if "split" in parts else file.split
        split = split or (split_named(splits[row]) if splits else None)
        keys = tuple(column[row] for column in columns)
        matches.append(Match(file, split, keys, parts.get("class", parts.get("band"))))
    return matches


def _compile(pattern: str, folder: bool = False) -> re.Pattern[str]:
    text = unicodedata.normalize("NFC", pattern).replace("\\", "/")
    if text.count("*") > MAX_WILDCARDS + 2 * text.count("**/") or text.count("**/") > MAX_WILDCARDS:
        raise UserError(f"The pattern {pattern} has more than {MAX_WILDCARDS} wildcards.")
    regex = "^" if text.startswith("./") else "(?:^|/)"
    for number, part in enumerate(_PART.split(text.removeprefix("./").removesuffix(".*"))):
        if number % 2 == 0:
            regex += re.escape(part)
        elif part == "**/":
            regex += "(?:[^/]+/)*"
        elif part[0] == "{":
            name, body = part[1:-1], _PLACEHOLDERS[part[1:-1]]
            regex += f"(?P={name})" if f"(?P<{name}>" in regex else f"(?P<{name}>{body})"
        elif re.fullmatch(r"\[[^]]*\]", part):  # a choice of letters, or a name with brackets
            regex += _wildcard(part)
        else:
            body = "".join(map(_wildcard, _WILDCARD.findall(re.sub(r"\*+", "*", part))))
            regex += f"(?P<key{number}>{body})"
    ending = f"(?:{EXTENSION})+$" if text.endswith(".*") or not _ENDING.search(text) else "$"
    return re.compile(regex + ("/" if folder else ending), re.I)


def _wildcard(text: str) -> str:
    if text in "*?":
        return "[^/]*" if text == "*" else "[^/]"
    letters = re.sub(r"\\[Zz]$", "", fnmatch.translate(text))
    return f"(?:{re.escape(text)}|(?!/){letters})"


def literal(name: str) -> str:
    """A pattern for this name alone."""
    return re.sub(r"[*?]", r"[\g<0>]", re.sub(r"[|\\]|^!", "[!.]", name))


def read_text(path: Path) -> str:
    """Whichever editor or spreadsheet saved it."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_TEXT_BYTES:
        raise UserError(f"{path} is over {MAX_TEXT_BYTES >> 20} MiB, too much for a list or table.")
    is_wide = 8 * content.count(0) > len(content)
    tried = [name for name, rank in _ENCODINGS.items() if rank < 2 or is_wide]
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=tried, threshold=math.inf, preemptive_behaviour=False
    )
    texts = (match for match in matches if "\0" not in str(match))
    best = min(texts, key=lambda match: _ENCODINGS[match.encoding], default=None)
    if best is None or content.startswith((b"{\\rtf", b"PK\x03")):
        raise UserError(f"{path} is not plain text. Save it as CSV or as plain text, in UTF-8.")
    return visible(str(best))


def csv_readings(path: Path) -> Iterator[list[list[str]]]:
    """The rows by each delimiter, first by the one that most lines have, and most often."""
    lines = (text := read_text(path)).splitlines()
    uses = {each: (sum(each in line for line in lines), text.count(each)) for each in "\t;,"}
    for delimiter in sorted(uses, key=uses.__getitem__, reverse=True):
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        yield [[cell.strip() for cell in row] for row in rows]


def visible(text: str) -> str:
    """Texts that look the same become the same."""
    return unicodedata.normalize("NFC", text).translate(_INVISIBLE)
