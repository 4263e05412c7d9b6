"""Finds classes that only their side tells apart, which a mirror image would exchange."""

import re
from collections.abc import Sequence

OPPOSITES = {"left": "right", "right": "left", "l": "r", "r": "l"}


def sided_classes(names: Sequence[str]) -> list[str]:
    """Such as left_lung and right_lung, or KidneyL and KidneyR."""
    words = [_words(name) for name in names]
    mirrored = [[OPPOSITES.get(word, word) for word in own] for own in words]
    each = zip(names, words, mirrored, strict=True)
    return [name for name, own, other in each if other != own and other in words]


def _words(name: str) -> list[str]:
    spaced = re.sub(r"[A-Z][a-z]+|(?<=[a-z])[A-Z]|\d+", r" \g<0> ", name)
    return re.findall(r"[^\W_]+", re.sub("left|right", r" \g<0> ", spaced.lower()))
