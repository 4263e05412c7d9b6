"""Proposes ``data.images`` and ``data.masks``. It reads no data: the patterns do.

The best pair of series is the first reading. Whatever else would pair with its images or with its
masks is another reading, and a user must choose.
"""

import functools
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from unpoolx.data.folder.layout import File, role_named, shared_length, words_of
from unpoolx.data.folder.masks import looks_like_mask
from unpoolx.data.folder.patterns import below, holds_text, selected
from unpoolx.data.folder.series import Home, Series, find_homes, series_in, series_of

MAX_READINGS = 8
_NUMBERED_MASK = re.compile(r"(?<=mask)\d(?=[-_ ])", re.I)  # as in mask2_a.png
UNMARKED, PNG_BESIDE_PHOTO, BY_FILE_NAME, BY_FOLDER = range(4)  # what says that files are masks


class Proposal(NamedTuple):
    images: str
    masks: str
    example: str = ""  # without one, it is not offered
    sure: bool = True
    strays: tuple[Sequence[File], Sequence[File]] = (), ()  # in the same folders, but unmatched
    folders: tuple[str, str] | None = None  # a shorter way to say the same

    def setting(self) -> str:
        given = zip(("images", "masks"), self.folders or self[:2], strict=True)
        return " ".join(f"data.{key}={shlex.quote(str(text))}" for key, text in given if text)


class Link(NamedTuple):
    """Two series, and their files that have names in common."""

    images: Series
    masks: Series
    files: tuple[set[File], set[File]]
    mark: int

    @property
    def pairs(self) -> int:
        return min(map(len, self.files))

    @property
    def affixes(self) -> str:
        return self.images.prefix + self.images.suffix + self.masks.prefix + self.masks.suffix

    @property
    def is_sure(self) -> bool:
        """``img_1`` goes with ``mask_1``, but ``cat_1`` may not go with ``dog_1``."""
        return self.mark > UNMARKED and not self.starts_differ

    @property
    def starts_differ(self) -> bool:
        starts = self.images.prefix, self.masks.prefix
        return all(starts) and not any(map(role_named, starts))

    @property
    def by_folder_alone(self) -> bool:
        """As in ``case1/img.png`` with ``case1/label.png``."""
        return not any(self.masks.by_core)

    def has_images_of(self, other: "Link") -> bool:
        ours, theirs = self.images, other.images
        alike = (ours.prefix + "*" + ours.suffix).lower() == (
            theirs.prefix + "*" + theirs.suffix
        ).lower()
        return alike and self.files[0] <= set(theirs.files)

    def rank(self) -> tuple[object, ...]:
        homes = self.images.home, self.masks.home
        ours, theirs = (
            {
                word
                for word in words_of(home.pattern.split("/")[0])
                if home.role and not role_named(word)
            }
            for home in homes
        )
        return (
            self.mark == UNMARKED,
            self.masks.role == "other",
            -self.mark,
            abs(len(self.files[0]) - len(self.files[1])) - self.pairs,
            homes[0].role != "images",
            len(self.affixes),
            sum(not home.pattern for home in homes),
            -len(self.images.by_core) - len(self.masks.by_core),
            len(ours ^ theirs),  # masks_small goes with images_small
        )


Reading = list[Link]


def _link(images: Series, masks: Series) -> Link | None:
    if images.by_core.keys().isdisjoint(masks.by_core) or not _may_link(images, masks):
        return None
    files: tuple[set[File], set[File]] = set(), set()
    for core in images.by_core.keys() & masks.by_core.keys():
        theirs = set(masks.by_core[core])
        sides = set(images.by_core[core]) - theirs, theirs
        splits = [{file.split for file in side} for side in sides]
        for found, side, wanted in zip(files, sides, splits[::-1], strict=True):
            found.update(f for f in side if wanted and (not f.split or wanted & {f.split, None}))
    beside = {file.folders for file in files[0]} == {file.folders for file in files[1]}
    if not files[0] or (
        beside and any(s.home.pattern and not s.home.role for s in (images, masks))
    ):
        return None  # the folder of a pair says where it is, and not what
    is_png = [{file.path.suffix.lower() == ".png" for file in side} for side in files]
    plain = not (images.prefix or images.suffix or masks.prefix or masks.suffix)
    beside = beside or not images.home.role
    mark = PNG_BESIDE_PHOTO * (plain and beside and is_png == [{False}, {True}])
    if masks.role == "masks":
        mark = BY_FILE_NAME
    if masks.home.role == "masks" or holds_text(next(iter(files[1]))):
        mark = BY_FOLDER
    return Link(images, masks, files, mark)


def _may_link(images: Series, masks: Series) -> bool:
    if images.twin or masks.twin:
        return (images.twin, masks.twin, images.home) == ("photo", "png", masks.home)
    if images.role == "masks" or (masks.home.role == "images" and masks.home != images.home):
        return False
    # With one word next to both cores, shorter affixes say the same. And a_1 is no image of a_2.
    for affixes, inner in ((images.prefix, masks.prefix), -1), ((images.suffix, masks.suffix), 0):
        words = [re.findall(r"[^\W_]+", affix.lower()) for affix in affixes]
        if all(words):
            ours, theirs = (each[inner] for each in words)
            if ours == theirs or (ours + theirs).isdigit():
                return False
    return True


def _files(reading: Reading, side: int) -> set[File]:
    return set().union(*(link.files[side] for link in reading))


class Detector:
    """`given` has a user's file patterns by role, and `named` the files of a user's folders."""

    def __init__(
        self, files: Sequence[File], given: dict[str, str], named: dict[Home, set[File]]
    ) -> None:
        self.files, self.given, self.named = files, given, named
        self.homes = find_homes(files, named)
        self._looks_like_mask = functools.cache(looks_like_mask)

    def propose(self) -> list[Proposal]:
        """Every reading that deserves a look, the likeliest first."""
        everything = set(self.files)
        if not (first := self._reading(everything, everything, [])):
            return []
        readings, masks = [first], _files(first, 1)
        unused = everything - masks - _files(first, 0)
        masks |= set(first[0].masks.files) - _files(first, 0)  # unpaired, they are still no images
        for side in 1, 0:  # other masks, then other images
            while unused and len(readings) < MAX_READINGS:
                pools = (everything - masks, unused) if side else (unused - masks, _files(first, 1))
                if not (other := self._reading(*pools, first)):
                    break
                readings.append(other)
                masks |= _files(other, 1)
                unused -= _files(other, 0) | _files(other, 1)
        proposals = [self._proposal(reading, readings, masks) for reading in readings]
        return _with_merged(proposals, readings, masks)

    def _series(self, role: str, pool: set[File]) -> Iterator[Series]:
        if role in self.given:
            yield from series_of(self.given[role], role, [f for f in self.files if f in pool])
            return
        roles = (None, "images", role)
        for home in [home for home in self.named if home.role == role] or self.homes:
            files = [file for file in self.homes.get(home, []) if file in pool]
            if home.role in roles:
                yield from series_in(
                    home, [f for f in files if role == "masks" or not holds_text(f)]
                )

    def _links(self, images: set[File], masks: set[File]) -> list[Link]:
        """The best first."""
        if "masks" in self.given:
            images = images - selected(self.given["masks"], self.files)
        sides = self._series("images", images), self._series("masks", masks)
        return sorted(filter(None, (_link(*pair) for pair in product(*sides))), key=Link.rank)

    def _holds_masks(self, link: Link, first: Reading) -> bool:
        """Where no name says so, the pixels must."""
        least = PNG_BESIDE_PHOTO if first else UNMARKED
        return link.mark > least or self._looks_like_mask(min(link.files[1]).path)

    def _reading(self, images: set[File], masks: set[File], first: Reading) -> Reading:
        """The best link, or rival of `first`, and those that say the same of other files."""
        links = self._links(images, masks)
        if first:  # the rival of masks/leaf is masks/stem, and not all of masks
            depth = first[0].masks.home.pattern.count("/")
            links = [link for link in links if _is_rival(link, first)]
            links.sort(key=lambda link: (link.rank(), link.masks.home.pattern.count("/") != depth))
        elif len(tied := [link for link in links if link.rank()[:5] == links[0].rank()[:5]]) > 1:
            links[: len(tied)] = sorted(
                tied, key=lambda t: self._looks_like_mask(min(t.files[0]).path)
            )
        reading: Reading = []
        while link := next((each for each in links if self._holds_masks(each, first)), None):
            reading.append(link)
            images, masks = (pool - link.files[0] - link.files[1] for pool in (images, masks))
            links = [link for link in self._links(images, masks) if _completes(link, reading)]
            links.sort(key=lambda link: link.masks.home != reading[0].masks.home)
        return reading

    def _proposal(self, reading: Reading, readings: list[Reading], masks: set[File]) -> Proposal:
        own = _files(reading, 0), _files(reading, 1)
        paired = set().union(*(_files(each, side) for each in readings for side in (0, 1)))
        homes = [{link.images.home for link in reading}, {link.masks.home for link in reading}]
        # What a pattern must leave out, should it match that too.
        others = {
            f"{home.pattern}/**/*.*": set(files)
            for home, files in self.homes.items()
            if home.role and home not in homes[0] | homes[1]
        }
        for link in (link for each in readings if each is not reading for link in each):
            others |= {
                link.images.pattern(masks): link.files[0],
                link.masks.pattern(): link.files[1],
            }
        patterns, matched = [], set(paired)
        for side, foreign in enumerate((masks, ())):
            series = (link.masks if side else link.images for link in reading)
            parts = dict.fromkeys(each.pattern(foreign) for each in series)
            caught = selected("|".join(parts), self.files)
            matched |= caught
            for other, files in others.items():
                if (files & caught) - own[1] and not selected(other, list(own[side])):
                    parts[f"!{other}"] = None
            patterns.append("|".join(parts))
        strays = [
            [
                file
                for home in sorted(wanted, key=str)
                for file in (self.homes[home] if home.pattern else ())
                if file not in matched and role_named(file.path.stem) != "other"
            ]
            for wanted in (homes[0] - homes[1], homes[1])
        ]
        link = reading[0]
        image = min(link.files[0])
        core = next(core for core, same in link.images.by_core.items() if image in same)
        mask = max(
            link.masks.by_core[core],
            key=lambda mask: len(set(mask.folders) & set(image.folders)),
        )
        count = sum(link.pairs for link in reading)
        return Proposal(
            patterns[0],
            patterns[1],
            f"{count:,} pair{'s' * (count > 1)}, such as {image.address} with {mask.address}",
            link.is_sure and not (link.by_folder_alone and len(strays[1]) > count),
            ([file for file in strays[0] if not holds_text(file)], strays[1]),
            _folder_names(reading, readings),
        )


def _completes(link: Link, reading: Reading) -> bool:
    """Whether it is the same reading of other files, such as a split with other folder names."""
    first = reading[0]
    if link.by_folder_alone != first.by_folder_alone:
        return False
    same_homes = (link.images.home, link.masks.home) == (first.images.home, first.masks.home)
    if {f.split for f in link.files[0]}.isdisjoint(f.split for f in _files(reading, 0)):
        return link.masks.role != "other" and (link.is_sure or same_homes)
    return same_homes and not link.affixes and not link.masks.twin


def _is_rival(link: Link, reading: Reading) -> bool:
    """Whether a user may mean this in place of the reading, or as well."""
    first, many = reading[0], 2 * link.pairs >= len(_files(reading, 0))
    if (
        "other" in (link.masks.role, link.images.role)
        or link.by_folder_alone > first.by_folder_alone
    ):
        return False
    same_images = any(map(link.has_images_of, reading))
    if link.files[1] <= _files(reading, 1):  # other images, unless only the first are called so
        named = ["images" in (each.images.home.role, each.images.role) for each in (first, link)]
        return many and named[1] >= named[0] and not same_images
    if link.masks.home == first.masks.home:  # not a mask whose image is missing
        starts = {_NUMBERED_MASK.sub("*", each.masks.prefix.lower()) for each in (first, link)}
        return same_images and (many or len(starts) == 1)
    by_chance = not many and (link.pairs == 1 or not same_images)
    return link.is_sure or not (by_chance or link.files[0].isdisjoint(_files(reading, 0)))


def _folder_names(reading: Reading, readings: list[Reading]) -> tuple[str, str] | None:
    """The two folders' names, if they tell this reading from the others."""
    names = {(link.images.home.pattern, link.masks.home.pattern) for link in reading}
    others = {
        (r[0].images.home.pattern, r[0].masks.home.pattern) for r in readings if r is not reading
    }
    if len(names) > 1 or not others or names & others or reading[0].starts_differ:
        return None
    images, masks = names.pop()
    plain = all(re.fullmatch(r"[\w -]+", name) for name in (images, masks))
    rivals = [f for r in readings if r[0].masks.home.pattern != masks for f in _files(r, 1)]
    return (images, masks) if plain and images != masks and not below(masks, rivals) else None


def _with_merged(
    proposals: list[Proposal], readings: list[Reading], masks: set[File]
) -> list[Proposal]:
    """Masks that differ only by a number or by a word may all belong to their image."""
    patterns = list(dict.fromkeys(reading[0].masks.pattern() for reading in readings))
    if len(patterns) < 2 or not all(r[0].has_images_of(readings[0][0]) for r in readings):
        return proposals
    images = readings[0][0].images.pattern(masks)
    whole = len({len(_files(reading, 0)) for reading in readings}) == 1
    general = [re.sub(r"(?<=[^*\d])\d+(?=\)?\.[^/]*$)", "*", each) for each in patterns]
    general = [_NUMBERED_MASK.sub("*", each) for each in general]
    longer = all(each.startswith(general[0].rpartition(".")[0]) for each in general)
    if longer and (general != patterns or not whole):
        second = min(_files(readings[1], 1)).address
        text = f"an image has two masks or more, as {second} shows, and they are merged"
        merged = Proposal(images, "|".join(dict.fromkeys(general)), text, False)
        # To take only the first would make the others' objects background.
        return [*proposals, merged] if whole else [proposals[0]._replace(example=""), merged]
    start = re.sub(r"[^-_ /*]*$", "", patterns[0][: shared_length(patterns)])
    end = re.sub(r"^[^-_ /.]*", "", patterns[0][-shared_length([p[::-1] for p in patterns]) :])
    names = [pattern[len(start) : len(pattern) - len(end)] for pattern in patterns]
    one_word = all(re.fullmatch(r"[^*/.]+", name) and not role_named(name) for name in names)
    if one_word and all(looks_like_mask(min(r[0].files[1]).path, binary=True) for r in readings):
        text = f"there is a mask for each label ({', '.join(names)}), and they are merged"
        return [*proposals, Proposal(images, f"{start}{{class}}{end}", text, False)]
    return proposals
