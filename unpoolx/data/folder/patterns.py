"""The file patterns of ``data.images`` and ``data.masks``. docs/your-data.md has their syntax."""

import fnmatch
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from unpoolx.data.folder.layout import EXTENSION, SPLIT_WORD, File, bare_name, split_named
from unpoolx.errors import UserError

MAX_WILDCARDS = 6  # matching takes time to the power of their number
POLYGON_SUFFIXES = (".json", ".txt")

_WILDCARD = re.compile(r"\*|\?|\[!?[^/][^]/]*\]")
_PART = re.compile(rf"(\*\*/|\{{split\}}|\{{class\}}|(?:(?!\*\*/)(?:{_WILDCARD.pattern}))+)")
_ENDING = re.compile(rf"({EXTENSION}|\.json|\.txt|\.\*)$", re.I)


class Match(NamedTuple):
    file: File  # with the split that the pattern gives it
    keys: tuple[str, ...]  # what the wildcards matched
    label: str | None = None  # what {class} matched


def names_files(pattern: str) -> bool:
    """Whether it can only be meant for files. Others are tried on folders first."""
    return bool(_ENDING.search(pattern) or re.search(r"\||\{(split|class)\}", pattern))


def holds_text(file: File) -> bool:
    return file.path.name.lower().endswith(POLYGON_SUFFIXES)


def below(pattern: str, files: Sequence[File]) -> set[File]:
    """The files at any depth in the folders that match."""
    regex = _compile(pattern, folder=True)
    return {file for file in files if regex.search(file.address)}


def select(pattern: str, files: Sequence[File]) -> list[list[Match]]:
    """The matches of each alternative."""
    alternatives = pattern.split("|")
    for unwanted in (_compile(each[1:]) for each in alternatives if each.startswith("!")):
        files = [file for file in files if not unwanted.search(file.address)]
    return [_select(each, files) for each in alternatives if not each.startswith("!")]


def selected(pattern: str, files: Sequence[File]) -> set[File]:
    paths = {match.file.path for matches in select(pattern, files) for match in matches}
    return {file for file in files if file.path in paths}


def _select(pattern: str, files: Sequence[File]) -> list[Match]:
    regex, matches = _compile(pattern), []
    wildcards = [name for name in regex.groupindex if name.startswith("key")]
    for file in files:
        if found := regex.search(file.address):
            parts = found.groupdict()
            if "split" in parts:
                file = file._replace(split=split_named(parts["split"]))
            keys = tuple(bare_name(parts[name]) for name in wildcards)
            matches.append(Match(file, keys, parts.get("class")))
    # A wildcard that only ever repeats an earlier one, as in ID/images/ID.png, says nothing new.
    columns = list(dict.fromkeys(zip(*(match.keys for match in matches), strict=True)))
    splits = next((column for column in columns if all(map(_is_split, column))), None)
    columns = [column for column in columns if column is not splits] or columns
    for row, (file, _, label) in enumerate(matches):
        if splits and not file.split:
            file = file._replace(split=split_named(splits[row]))
        matches[row] = Match(file, tuple(column[row] for column in columns), label)
    return matches


def _is_split(word: str) -> bool:
    return len(word) > 2 and split_named(word) is not None


def _compile(pattern: str, folder: bool = False) -> re.Pattern[str]:
    text = unicodedata.normalize("NFC", pattern).replace("\\", "/")
    if text.count("*") > MAX_WILDCARDS + 2 * text.count("**/") or text.count("**/") > MAX_WILDCARDS:
        raise UserError(f"The pattern {pattern} has more than {MAX_WILDCARDS} wildcards.")
    regex = "^" if text.startswith("./") else "(?:^|/)"
    text = text.removeprefix("./")
    any_picture = text.endswith(".*") or not _ENDING.search(text)
    for number, part in enumerate(_PART.split(text.removesuffix(".*"))):
        if number % 2 == 0:
            regex += re.escape(part)
        elif part == "**/":
            regex += "(?:[^/]+/)*"
        elif part in ("{split}", "{class}"):
            name, body = part[1:-1], SPLIT_WORD if part == "{split}" else "[^/]+"
            regex += f"(?P={name})" if f"(?P<{name}>" in regex else f"(?P<{name}>{body})"
        elif re.fullmatch(r"\[[^]]*\]", part):  # a choice of letters, or a name with brackets
            regex += _wildcard(part)
        else:
            body = "".join(map(_wildcard, _WILDCARD.findall(re.sub(r"\*+", "*", part))))
            regex += f"(?P<key{number}>{body})"
    ending = f"(?:{EXTENSION})+$" if any_picture else "$"
    return re.compile(regex + ("/" if folder else ending), re.I)


def _wildcard(text: str) -> str:
    if text in "*?":
        return "[^/]*" if text == "*" else "[^/]"
    letters = re.sub(r"\\[Zz]$", "", fnmatch.translate(text))
    return f"(?:{re.escape(text)}|(?!/){letters})"


def literal(name: str) -> str:
    """A pattern for this name alone."""
    return re.sub(r"[*?]", r"[\g<0>]", re.sub(r"[|\\]|^!", "[!.]", name))
