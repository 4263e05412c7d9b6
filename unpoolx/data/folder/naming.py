"""The generic layout: masks in folders of their own, or beside their images under like names.

A few files serve as examples. Where an example's path differs from that of a file with a like
name, the difference gives two patterns, and these are tried on the whole folder.
"""

import functools
import random
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

from unpoolx.data.folder import files as fs
from unpoolx.data.folder.files import File, literal, role_named, selected
from unpoolx.data.folder.masks import looks_like_mask
from unpoolx.data.folder.pairing import Pairing, match_files
from unpoolx.data.folder.report import Report
from unpoolx.errors import UserError

MAX_KINDS, MAX_PARTNERS, MAX_READINGS = 16, 12, 8
_GLUED = r"masks?|(?:gt|label|seg)(?![^-_. ])"  # as in catGT
_TOKEN = re.compile(
    rf"(?i)\{{split\}}|^(?:image|img|photo|label|gt|seg)|\d+|{_GLUED}|(?:(?!{_GLUED})[^\W\d_])+|."
)


class CandidateLayout(NamedTuple):
    images: str
    masks: str
    example: str = ""
    sure: bool = True

    def setting(self) -> str:
        given = zip(("images", "masks"), self[:2], strict=True)
        return " ".join(f"data.{key}={shlex.quote(text)}" for key, text in given if text)


class Given(NamedTuple):
    """A user's folder name or file pattern."""

    text: str
    files: set[File]
    is_pattern: bool

    @classmethod
    def of(cls, text: str, files: list[File]) -> "Given":
        matched, inside = selected(text, files), {*fs.below(text, files)}
        is_folder = inside and not (matched and fs.names_files(text))
        return cls(text, inside, False) if is_folder else cls(text, matched, True)


@dataclass
class Candidate:
    """Two patterns, and the files that they pair."""

    patterns: tuple[str, str]
    example: tuple[File, File]
    images: set[File]
    masks: set[File]
    marked: bool  # whether a name or a format says which are the masks
    sure: bool
    named_images: bool
    of_photos: bool  # its images do not look like masks

    def explains(self, image: File, mask: File) -> bool:
        known = image in self.masks or (image in self.images and mask in self.masks)
        return self.marked and known

    def restates(self, other: "Candidate") -> bool:
        same = self.images & other.images and self.masks & other.masks
        return bool(same or self.images & other.masks or self.masks & other.images)


class Search:
    """Finds the candidates among the files that may be images, and those that may be masks."""

    def __init__(self, files: list[File], given: dict[str, Given]) -> None:
        self.given, self.looks = given, functools.cache(looks_like_mask)
        self.images, self.masks = (
            given[role].files.intersection(files) if role in given else {*files}
            for role in ("images", "masks")
        )
        self.images = {file for file in self.images if not file.is_text}
        if len(given) == 2 and self.masks < self.images:  # one folder is inside the other
            self.images -= self.masks
        self.files = sorted(self.images | self.masks)
        self.by_path = {file.path: file for file in self.files}
        self.uses = Counter(file.path.name.lower() for file in files)
        folders = {name for file in files for name in file.folders}
        self.forms = Counter(fs.split_within(name)[1] for name in folders)
        self.tokens = {file: _tokens(file) for file in self.files}
        self.by_word = defaultdict(list)
        for file in sorted(self.images):
            for word in self._words(file):
                self.by_word[word].append(file)

    def candidates(self) -> list[Candidate]:
        """Marked ones first, and then the fullest."""
        found: list[Candidate] = []
        for mask in self._examples():
            if any(mask in each.images for each in found if each.sure and each.of_photos):
                continue
            for image in self._partners(mask):
                if not any(each.explains(image, mask) for each in found):
                    found += self._generalised(image, mask)
        found.sort(key=lambda each: (each.named_images, each.of_photos), reverse=True)
        return sorted(found, key=lambda each: (each.marked, len(each.images)), reverse=True)

    def _examples(self) -> Iterator[File]:
        """Two of each common kind of file, for each format. Those called masks come first."""
        start = fs.shared_length([*{file.folders for file in self.files}] or [()])
        kinds: dict[tuple[bool, str], dict[str, list[File]]] = defaultdict(dict)
        for file in random.Random(0).sample(sorted(self.masks), len(self.masks)):
            tokens = self.tokens[file]
            words = [*file.folders[start:], *tokens[:1], *tokens[-1:]]
            own = kinds["masks" not in map(role_named, words), _ending(file)]
            own.setdefault(re.sub(r"\d+", "0", "/".join(words)), []).append(file)
        for _, own in sorted(kinds.items()):
            for kind in sorted(own.values(), key=len, reverse=True)[:MAX_KINDS]:
                yield from kind[:2]

    def _words(self, file: File) -> set[str]:
        """Also in twos, or tile_1_2 would be as like tile_2_1 as like its own mask. All share /."""
        words = [_plain(token) for token in self.tokens[file] if token.isalnum()]
        return {"/", *file.folders, *words, *map("/".join, pairwise(words))}

    def _partners(self, mask: File) -> list[File]:
        """The files whose paths are most like its own. Rare words count most."""
        scores = Counter[File]()
        for files in sorted((self.by_word[word] for word in sorted(self._words(mask))), key=len):
            for file in files if len(scores) < 100 else [*filter(scores.__contains__, files)]:
                scores[file] += 1_000_000 // len(files)
        return [file for file, _ in scores.most_common(MAX_PARTNERS) if file != mask]

    def _generalised(self, image: File, mask: File) -> list[Candidate]:
        """The candidate of which these two are an example, if they may be an image and its mask."""
        if not (names := self._names(image, mask)):
            return []
        start = fs.shared_length([image.folders, mask.folders])
        ours = self._role("images", names[0], image.folders[start:])
        theirs = self._role("masks", names[1], mask.folders[start:])
        png_beside = names == ("*", "*") and not ours and _ending(image) != _ending(mask) == ".png"
        marked = theirs == "masks" or png_beside
        if ours == "masks" or theirs == "images" or not (marked or self.looks(mask.path)):
            return []
        tried: list[tuple[int, tuple[str, str], Pairing]] = []
        for patterns in dict.fromkeys(self._patterns(image, mask, names)):
            with suppress(UserError):
                found = match_files(*patterns, self.files, report := Report())
                tried.append((len(found.pairs) - len(report.problems), patterns, found))
                if not (found.lone or report.problems):
                    break
        if not tried:
            return []
        _, patterns, found = max(tried, key=lambda each: each[0])
        masks = {self.by_path[path] for pair in found.pairs.values() for path, _ in pair.layers}
        example = min(found.pairs), self.by_path[found.pairs[min(found.pairs)].mask]
        # img_1 goes with mask_1, but cat_1 may not go with dog_1.
        starts = [name[: name.find("*")] if "*" in name else "" for name in names]
        sure = marked and (not all(starts) or any(map(role_named, starts)))
        named = ours == "images" or "images" in map(role_named, image.folders[-1:])
        facts = marked, sure, named, not self.looks(example[0].path)
        return [Candidate(patterns, example, {*found.pairs}, masks, *facts)]

    def _role(self, wanted: str, name: str, folders: tuple[str, ...]) -> str | None:
        """What a name's pattern says, or else the user or the innermost folder."""
        own = "masks" if name == "*_L" else role_named(name.replace("*", " "))  # _L is CamVid's
        if wanted in self.given and (own != "masks" or self.given[wanted].is_pattern):
            return wanted
        inner = next(filter(None, map(role_named, folders[::-1])), None)
        return "masks" if "masks" in (own, inner) else own or inner

    def _names(self, image: File, mask: File) -> tuple[str, str] | None:
        """Their names, with a wildcard for what they share round their rarest common word."""
        tokens = self.tokens[image], self.tokens[mask]
        ours, theirs = ([*map(_plain, side)] for side in tokens)
        if not (shared := sorted(filter(str.isalnum, {*ours} & {*theirs}))):
            # Whole names recur, as in case1/img.png and case1/label.png, or are of a stack or two.
            recur = min(self.uses[file.path.name.lower()] for file in (image, mask)) > 1
            first, second = (literal("".join(side)) for side in tokens)
            return (first, second) if recur or len(self.files) < 5 else None
        rarest, runs = min(shared, key=lambda word: len(self.by_word[word])), []
        for a, b in product(range(len(ours)), range(len(theirs))):
            if ours[a] == theirs[b] == rarest:
                back = fs.shared_length([ours[:a][::-1], theirs[:b][::-1]])
                run = ours[a - back : a + fs.shared_length([ours[a:], theirs[b:]])]
                runs.append((run, a - back, b - back))
        run, *starts = max(runs, key=lambda each: len(each[0]))
        # A gap between the shared part and the rest of a name belongs to that rest.
        words = [k for k, token in enumerate(run) if token not in "-_. "]
        affixes = [
            ("".join(side[: start + words[0]]), "".join(side[start + words[-1] + 1 :]))
            for side, start in zip(tokens, starts, strict=True)
        ]
        for side, nearest in (0, -1), (1, 0):  # a_1 is no image of a_2
            beside = [re.findall(r"[^\W_]+", each[side]) for each in affixes]
            if all(each and each[nearest].isdigit() for each in beside):
                return None
        first, second = (f"{literal(prefix)}*{literal(suffix)}" for prefix, suffix in affixes)
        return first, second

    def _patterns(
        self, image: File, mask: File, names: tuple[str, str]
    ) -> Iterator[tuple[str, str]]:
        """The narrowest first."""
        homes = self._homes("images", image, mask), self._homes("masks", mask, image)
        if "masks" in self.given or role_named(names[1]) != "masks":  # or the name alone says it
            homes = homes[0], [*filter(None, homes[1])] or [""]
        endings = [_ending(mask)] if mask.is_text else [_ending(mask), ".*"]
        for own_ending, ending, ours, theirs in product([".*", _ending(image)], endings, *homes):
            # In a folder of images, another extension is another image or a double.
            images = ours + names[0] + (".*" if ours else own_ending)
            found = {"images": images, "masks": theirs + names[1] + ending}
            found |= {role: each.text for role, each in self.given.items() if each.is_pattern}
            yield found["images"], found["masks"]

    def _homes(self, role: str, file: File, other: File) -> list[str]:
        """Patterns for its folder: as far as that is not the other's, and then more widely."""
        start = fs.shared_length([file.folders, other.folders])
        shared = fs.shared_length([file.folders[start:][::-1], other.folders[start:][::-1]])
        own = [*map(self._form, file.folders[start : len(file.folders) - shared])]
        exact = "".join(f"{name}/" for name in own) + ("**/" if shared and own else "")
        wide = next((f"{name}/**/" for name in own[::-1] if role_named(name)), "")
        if role in self.given and self.given[role].text:
            wide = f"{self.given[role].text}/**/"
            return [exact, wide] if fs.below(wide[:-4], [file._replace(address=exact)]) else [wide]
        if not own and file.folders != other.folders:  # the masks are in a folder inside it
            exact = f"{self._form(file.folders[-1])}/" if file.folders else "./"
        return [exact, wide]

    def _form(self, name: str) -> str:
        """``train_x`` is ``{split}_x`` if there is a ``val_x`` too."""
        general = fs.split_within(name)[1]
        return literal(general if fs.split_of_folder(name) or self.forms[general] > 1 else name)

    def narrowed(self, candidate: Candidate) -> tuple[str, str]:
        """With the images' own extension, if their folders have no other: a logo is no image."""
        images, masks = candidate.patterns
        homes = {file.folders for file in candidate.images}
        near = [f for f in self.images - candidate.masks - candidate.images if f.folders in homes]
        endings = {*map(_ending, candidate.images | selected(images, near))}
        is_ours = "images" not in self.given or not self.given["images"].is_pattern
        if is_ours and len(endings) == 1 and images.endswith(".*"):
            images = images.removesuffix(".*") + endings.pop()
        return images, masks


def _ending(file: File) -> str:
    name = file.address.rpartition("/")[2]
    return (file.path.suffix if file.is_text else name[len(fs.bare_name(name)) :]).lower()


def _tokens(file: File) -> list[str]:
    """Of its stem, with ``{split}`` for a split at the end."""
    name = file.address.rpartition("/")[2]
    stem = fs.bare_name(name.rpartition(".")[0] if file.is_text else name)
    last = r"(?i)(?<=[-_ ])(train(ing)?|val(id(ation)?)?|test(ing)?)$"
    return _TOKEN.findall(re.sub(last, "{split}", stem))


def _plain(token: str) -> str:
    return token.lower().lstrip("0") or "0"


def candidate_layouts(files: list[File], given: dict[str, Given]) -> list[CandidateLayout]:
    """Every reading that deserves a look, the fullest first."""
    search = Search(files, given)
    found: list[list[Candidate]] = []
    for each in search.candidates():
        taken = [other for reading in found for other in reading]
        if len(found) == MAX_READINGS or any(map(each.restates, taken)):
            continue
        if found and _completes(each, found[0]):
            found[0].append(each)
        elif not found or _is_rival(each, taken):
            found.append([each])
    for each in (each for reading in found for each in reading):
        each.patterns = search.narrowed(each)
    return [_described(reading, found) for reading in found] + _merged([each[0] for each in found])


def _completes(new: Candidate, reading: list[Candidate]) -> bool:
    """Whether it is the same reading of other files, such as a split with other folder names."""
    if any(new.images & each.images or new.masks & each.masks for each in reading):
        return False
    if {f.split for f in new.images}.isdisjoint(f.split for each in reading for f in each.images):
        return new.sure or new.patterns[0] == reading[0].patterns[0]
    homes = [[pattern.rpartition("/")[0] for pattern in c.patterns] for c in (new, reading[0])]
    return homes[0] == homes[1] and all("/*." in pattern for pattern in new.patterns)


def _is_rival(new: Candidate, taken: list[Candidate]) -> bool:
    """Whether a user may mean this in place of the first, or as well."""
    first = taken[0]
    shares_images, many = bool(new.images & first.images), 2 * len(new.images) >= len(first.images)
    if any(new.masks & each.masks for each in taken):
        if not first.named_images and "/*." in new.patterns[0]:  # perhaps one folder of several
            many = len(new.images) > 1
        return many and new.of_photos and new.named_images >= first.named_images
    if {file.folders for file in new.masks} & {file.folders for file in first.masks}:
        ours, theirs = (any_number(c.patterns[1]).rpartition(".")[0] for c in (new, first))
        is_second = len(new.images) < len(first.images) and ours.startswith(theirs)
        return shares_images and many and not is_second  # a second mask is refused later
    return (new.sure or shares_images) and (many or len(new.images) > 1)


def any_number(pattern: str) -> str:
    """With a wildcard for the number of a mask, as in ``*_1.png`` and ``mask1_*.png``."""
    return re.sub(r"(?i)(?<=[^*\d])\d+(?=\)?\.[^/]*$)|(?<=mask)\d(?=[-_ ][^/]*$)", "*", pattern)


def _described(reading: list[Candidate], found: list[list[Candidate]]) -> CandidateLayout:
    """Its patterns leave out the files of the other readings."""
    own = [f for each in reading for f in each.images], [f for c in reading for f in c.masks]
    others = [each for other in found if other is not reading for each in other]
    sides = [dict.fromkeys(each.patterns[side] for each in reading) for side in (0, 1)]
    for other, (patterns, ours) in product(others, zip(sides, own, strict=True)):
        for pattern, files in zip(other.patterns, (other.images, other.masks), strict=True):
            caught = selected("|".join(patterns), [*files.difference(*own)])
            if caught and not selected(pattern, ours):
                patterns[f"!{pattern}"] = None
    (image, mask), count = reading[0].example, len(own[0])
    example = f"{count:,} pair{'s' * (count > 1)}, such as {image.address} with {mask.address}"
    return CandidateLayout("|".join(sides[0]), "|".join(sides[1]), example, reading[0].sure)


def _merged(rivals: list[Candidate]) -> list[CandidateLayout]:
    """Masks that differ only by a number or by a word may all belong to their image."""
    patterns = [*dict.fromkeys(each.patterns[1] for each in rivals)]
    if len(patterns) < 2 or not all(each.images & rivals[0].images for each in rivals):
        return []
    if len(general := {*map(any_number, patterns)}) == 1:
        text = "an image has two masks or more, which are merged"
        return [CandidateLayout(rivals[0].patterns[0], general.pop(), text, False)]
    start = re.sub(r"[^-_ /*]*$", "", patterns[0][: fs.shared_length(patterns)])
    end = re.sub(r"^[^-_ /.]*", "", patterns[0][-fs.shared_length([p[::-1] for p in patterns]) :])
    names = sorted(pattern[len(start) : len(pattern) - len(end)] for pattern in patterns)
    one_word = all(re.fullmatch(r"[^*/.]+", name) and not role_named(name) for name in names)
    if not one_word or not all(looks_like_mask(each.example[1].path, 2) for each in rivals):
        return []
    text = f"there is a mask for each label ({', '.join(names)}), and they are merged"
    return [CandidateLayout(rivals[0].patterns[0], f"{start}{{class}}{end}", text, False)]
