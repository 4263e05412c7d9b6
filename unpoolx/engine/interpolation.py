"""Keeps text from being taken for OmegaConf's `${...}`, whose resolvers read the environment."""

import re
from collections.abc import Callable
from typing import Any

_ESCAPED = re.compile(r"\\\\|\\\$\{")
_REFERENCE = re.compile(r"\$\{\s*[\w.\[\]-]+\s*\}")


def map_text(change: Callable[[str], Any], value: Any) -> Any:
    """`value`, with each string in it changed."""
    if isinstance(value, dict):
        return {key: map_text(change, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(change, each) for each in value]
    return change(value) if isinstance(value, str) else value


def escape(text: str) -> str:
    """`text` as a config value that is no interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def calls_resolver(text: str) -> bool:
    """Whether `text` interpolates anything but plain references to other keys."""
    text, count = _ESCAPED.sub("_", text), 1
    while count:
        text, count = _REFERENCE.subn("_", text)
    return "${" in text


def without_resolvers(value: Any) -> Any:
    """A stored config in which whatever would call a resolver is mere text."""
    return map_text(lambda text: escape(text) if calls_resolver(text) else text, value)
