"""Sorts files into series: those below like folders whose names start and end alike."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from unpoolx.data.folder.layout import (
    File,
    bare_name,
    role_named,
    shared_length,
    split_of_folder,
    split_within,
)
from unpoolx.data.folder.patterns import holds_text, literal, select, selected

MAX_HOMES, MAX_AFFIXES = 32, 60  # the commonest are tried
_SAMPLE = 100  # names in which to look for common starts and ends
_TOKEN = re.compile(r"^(?:image|img|photo|label|gt|seg)|\d+|masks?|(?:(?!mask)[^-_. \d])+")


class Home(NamedTuple):
    """Like folders, such as every ``masks`` or every ``{split}annot``."""

    pattern: str  # "" is anywhere
    role: str | None


@dataclass(eq=False)
class Series:
    home: Home
    by_core: dict[str, list[File]]  # by what lies between the prefix and the suffix
    prefix: str = ""
    suffix: str = ""
    twin: str = ""  # "png" or "photo", where it has only those of a home that holds both
    given: str | None = None  # the user's own file pattern

    @property
    def files(self) -> list[File]:
        return [file for same in self.by_core.values() for file in same]

    @property
    def role(self) -> str | None:
        """What the files' own names say."""
        return (
            "masks" if self.suffix.lower() == "_l" else role_named(f"{self.prefix} {self.suffix}")
        )

    def pattern(self, foreign: Collection[File] = ()) -> str:
        """`foreign` files have such names too, but another role."""
        if self.given:
            return self.given
        files = [file for file in self.files if file not in foreign] or self.files
        endings = {_ending(file).lower() for file in files}
        name = literal(self.prefix) + "*" * any(self.by_core) + literal(self.suffix)
        name += endings.pop() if len(endings) == 1 else ".*"
        if not self.home.pattern:
            return name
        inside = f"{self.home.pattern}/{name}"
        deep = len(selected(inside, files)) < len(files)
        return f"{self.home.pattern}/**/{name}" if deep else inside


def _stem(file: File) -> str:
    return bare_name(file.path.stem if holds_text(file) else file.path.name)


def _ending(file: File) -> str:
    return file.path.suffix if holds_text(file) else file.address.split("/")[-1][len(_stem(file)) :]


def find_homes(files: Sequence[File], named: dict[Home, set[File]]) -> dict[Home, list[File]]:
    """A file's home is its innermost folder that names a role, or else any folder above it.

    `named` has the folders that a user gave, which take the place of others of their role.
    """
    paths = list(dict.fromkeys(file.folders for file in files))
    wrapper = shared_length(paths)  # an archive's own folder, whatever its name
    forms = Counter(split_within(name)[1] for name in {name for path in paths for name in path})
    taken = {home.role for home in named}

    def form(name: str) -> str:
        """``train_x`` is ``{split}_x`` if there is a ``val_x`` too."""
        general = split_within(name)[1]
        return literal(general if split_of_folder(name) or forms[general] > 1 else name)

    def homes_of(path: tuple[str, ...]) -> list[Home]:
        for depth in reversed(range(wrapper, len(path))):
            if role := role_named(path[depth]):
                home = Home(form(path[depth]), "other" if role in taken else role)
                if role == "masks" and path[depth + 1 :] and not split_of_folder(path[-1]):
                    between = "/**/" if path[depth + 2 :] else "/"  # masks/leaf and masks/stem
                    return [home, home._replace(pattern=home.pattern + between + form(path[-1]))]
                return [home, Home("", None)] if home.role == "images" else [home]
        return [
            *(Home(name, None) for name in dict.fromkeys(map(form, path[::-1]))),
            Home("", None),
        ]

    of_path = {path: homes_of(path) for path in paths}
    homes: dict[Home, list[File]] = defaultdict(list)
    for file in files:
        for home in [h for h, own in named.items() if file in own] or of_path[file.folders]:
            homes[home].append(file)
    fullest = sorted(homes, key=lambda home: (home not in named, -len(homes[home])))
    # Of two that would serve, the narrower says more.
    return {home: homes[home] for home in sorted(fullest[:MAX_HOMES], key=lambda h: len(homes[h]))}


def series_in(home: Home, files: Sequence[File]) -> Iterator[Series]:
    kinds: dict[str, list[File]] = defaultdict(list)
    for file in files:
        kinds[file.path.suffix.lower() * holds_text(file)].append(file)
    for alike in kinds.values():
        yield from _series_by_name(home, alike)
    twins: dict[str, dict[str, list[File]]] = defaultdict(lambda: defaultdict(list))
    for file in kinds[""]:
        twins["png" if file.path.suffix.lower() == ".png" else "photo"][_core(_stem(file))] += [
            file
        ]
    if len(twins) == 2:
        yield from (Series(home, by_core, twin=twin) for twin, by_core in twins.items())


def _series_by_name(home: Home, files: list[File]) -> Iterator[Series]:
    stems = [_stem(file).lower() for file in files]
    sample = random.Random(0).sample(stems, min(len(stems), _SAMPLE))
    counts = Counter(affixes for stem in sample for affixes in _affixes(stem))
    common = [pair for pair, n in counts.most_common(MAX_AFFIXES) if n > 1 or len(sample) <= 10]
    shared = (
        sample[0][len(sample[0]) - shared_length([s[:0:-1] for s in sample]) :] if stems else ""
    )
    if shared.isalpha() and len(sample) > 1:  # with no gap before it, as in catGT
        common += [("", shared[start:]) for start in range(len(shared))]
    for prefix, suffix in dict.fromkeys(common):
        by_core: dict[str, list[File]] = defaultdict(list)
        for file, stem in zip(files, stems, strict=True):
            if suffix is None:
                if stem == prefix:
                    by_core[""].append(file)
            elif stem.startswith(prefix) and stem[len(prefix) + 1 :].endswith(suffix):
                by_core[_core(stem[len(prefix) : len(stem) - len(suffix)])].append(file)
        own = _stem(next(iter(by_core.values()))[0])  # in its letter case, for the pattern
        own = own if len(own) == len(own.lower()) else own.lower()
        yield Series(home, by_core, own[: len(prefix)], own[len(own) - len(suffix or "") :])


def series_of(pattern: str, role: str, files: Sequence[File]) -> Iterator[Series]:
    """A user's file pattern, once for each wildcard that might hold the other side's names."""
    by_path = {file.path: file for file in files}
    matches = [match for alternative in select(pattern, files) for match in alternative]
    columns = list(zip(*(match.keys for match in matches), strict=False))
    if role == "images":  # only masks may share a name
        columns = [c for c in columns if len(set(c)) == len({match.keys for match in matches})]
    if matches and "*" not in pattern.rpartition("/")[2].removesuffix(".*"):
        columns.append(("",) * len(matches))
    for column in columns:
        by_core: dict[str, list[File]] = defaultdict(list)
        for match, text in zip(matches, column, strict=True):
            by_core[_core(text)].append(by_path[match.file.path])
        yield Series(Home("", role), by_core, given=pattern)


def _core(text: str) -> str:
    core = (bare_name(text) if "." in text else text).lower()
    return core.lstrip("0") or core[:1]


def _affixes(stem: str) -> Iterator[tuple[str, str | None]]:
    """The ways to cut a name in three. None stands for a whole name, as in ``case1/img.png``."""
    yield "", ""
    yield stem, None
    tokens = list(_TOKEN.finditer(stem))
    for start in sorted({0, *(token.start() for token in tokens[:6])}):
        for end in sorted({len(stem), *(token.end() for token in tokens[-8:])}, reverse=True):
            if 0 < end - start < len(stem):
                yield stem[:start], stem[end:]
