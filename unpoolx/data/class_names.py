"""What class names say: the background, left and right, and which classes of two sets match."""

import re
from collections.abc import Sequence

from unpoolx.errors import UserError

BACKGROUND = re.compile(r"_*(background|bg)_*", re.I)
# What data=folder calls the classes of masks that come without a table.
_UNNAMED = re.compile(r"object|class -?\d+|#[0-9a-f]{6}")
_UNNAMED_ZERO = ("class 0", "#000000")
_OPPOSITES = {"left": "right", "right": "left", "l": "r", "r": "l"}


def named_background(names: Sequence[str]) -> int | None:
    """The class that is called so, or that is 0 or black in masks without a table."""
    found = (k for k, n in enumerate(names) if BACKGROUND.fullmatch(str(n)) or n in _UNNAMED_ZERO)
    return next(found, None)


def find_background(names: Sequence[str]) -> int | None:
    """Two classes are an object and its background, whatever they are called."""
    named = named_background(names)
    return 0 if named is None and len(names) == 2 else named


def match_classes(ours: Sequence[str], theirs: Sequence[str]) -> dict[int, int]:
    """For each of our classes that they have too, their index.

    Names decide. In lists of one length, a name that says nothing of what its class is, such as
    `object`, also stands for an unmatched class in the same place.
    """
    matches: dict[int, int] = {}
    for spell in (str, _plain):  # "Car" and "car" may be two classes
        free = {spell(name): k for k, name in enumerate(theirs) if k not in matches.values()}
        for k, name in enumerate(ours):
            if k not in matches and spell(name) in free:
                matches[k] = free.pop(spell(name))
    if len(ours) == len(theirs):
        for k in sorted(set(range(len(ours))) - matches.keys() - set(matches.values())):
            if _is_vague(ours[k]) or _is_vague(theirs[k]):
                matches[k] = k
    return matches


def require_same_classes(known: Sequence[str], of: str, names: Sequence[str], data: str) -> None:
    """A checkpoint's classes, `known` `of` its own set, are scored only against the same ones."""
    matches = match_classes(names, known)
    if len(known) != len(names):
        raise UserError(
            f"The checkpoint knows the {len(known)} classes of {of}, but this {data} data has "
            f"{len(names)}. Score it on data with its own classes, or fine-tune it with init=."
        )
    if (k := next((k for k in range(len(names)) if matches.get(k) != k), None)) is None:
        return
    if len(matches) == len(names):
        raise UserError(
            f"This {data} data has the checkpoint's classes in another order. Put its class table "
            f"in this one: {', '.join(known)}."
        )
    raise UserError(
        f"Class {k} of this {data} data is {names[k]}, but the checkpoint's is {known[k]}. If they "
        "are the same, read the files with data=folder, and a class table with the checkpoint's "
        f"names: {', '.join(known)}. If not, fine-tune it with init=."
    )


def sided_classes(names: Sequence[str]) -> list[str]:
    """Those that a mirror would exchange, as left_lung and right_lung, or KidneyL and KidneyR."""
    words = [_words(name) for name in names]
    mirrored = [[_OPPOSITES.get(word, word) for word in own] for own in words]
    each = zip(names, words, mirrored, strict=True)
    return [name for name, own, other in each if other != own and other in words]


def _words(name: str) -> list[str]:
    spaced = re.sub(r"[A-Z][a-z]+|(?<=[a-z])[A-Z]|\d+", r" \g<0> ", name)
    return re.findall(r"[^\W_]+", re.sub("left|right", r" \g<0> ", spaced.lower()))


def _plain(name: object) -> str:
    text = " ".join(re.split(r"[\s_-]+", str(name).casefold())).strip()
    return "background" if BACKGROUND.fullmatch(text) else text


def _is_vague(name: str) -> bool:
    return bool(BACKGROUND.fullmatch(str(name)) or _UNNAMED.fullmatch(str(name)))
