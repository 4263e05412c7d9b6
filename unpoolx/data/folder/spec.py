"""The spec, which says how a folder is read.

docs/your-data.md explains each field. What is None or empty is yet to be suggested.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import yaml

from unpoolx.checks import check_choice
from unpoolx.data.folder.files import SPLITS, read_text
from unpoolx.data.folder.report import some
from unpoolx.data.formats.bands import Bands
from unpoolx.data.source import VOID
from unpoolx.errors import UserError

# What stands for a class in masks: a number, a colour as "#rrggbb", a label, or one of these two.
Key = int | str
TRANSPARENT, REST = "transparent", "rest"
BLACK, WHITE, COLOUR = "#000000", "#ffffff", re.compile("#[0-9a-f]{6}")
UNSCORED = "__ignore__"  # LabelMe's label, which takes no id
LISTED = "{listed}"  # in place of patterns: each line of the lists has an image and its mask
Encoding = Literal["index", "grey", "colour", "binary"]
Rotation = Literal["upright", "stored"]
Format = Literal["raster", "coco", "labelme", "yolo", "per_class", "per_file_names", "channels"]


@dataclass
class Images:
    files: str | None = None
    channels: int | None = None
    dtype: str | None = None
    pages: Literal["samples", "bands", "first"] = "samples"

    @property
    def bands(self) -> Bands | None:
        if self.pages == "first" or not (self.channels and self.dtype):
            return None
        return Bands(self.channels, self.dtype, self.pages == "bands")


@dataclass
class Masks:
    files: str | None = None
    format: Format | None = None
    names: str | None = None  # the files that name each mask's numbers
    encoding: dict[str, Encoding] = field(default_factory=dict)
    alpha: bool = False
    snap: bool = False
    rotation: Rotation | None = None
    same_grid: bool = True
    shapes: Literal["visible", "as_listed"] = "visible"
    unannotated: Literal["background", "skip"] | None = None

    @property
    def has_shapes(self) -> bool:
        return self.format in ("coco", "labelme", "yolo")


@dataclass
class Class:
    name: str
    values: list[Key] = field(default_factory=list)
    colour: str | None = None


@dataclass
class Unused:
    files: str
    why: str = ""


@dataclass
class Splits:
    from_: Literal["folders", "lists", "none"] | None = None
    lists: dict[str, list[str]] = field(default_factory=dict)
    val_fraction: float = 0.2
    test_fraction: float | None = None
    folds: int | None = None
    seed: int = 0


@dataclass
class Groups:
    by: str | None = None
    across_splits: bool = True  # whether `by` also counts between the folder's own splits
    copies: bool = True
    blocks: int | None = None  # the gap beside a held-out run of images

    @property
    def has_table(self) -> bool:
        return (self.by or "").lower().endswith((".csv", ".tsv"))


@dataclass
class Spec:
    version: Literal[1] = 1
    layout: str | None = None  # who suggested it; reading never looks at this
    images: Images = field(default_factory=Images)
    masks: Masks = field(default_factory=Masks)
    classes: list[Class] = field(default_factory=list)
    ignore: list[Key] = field(default_factory=list)
    unused: list[Unused] = field(default_factory=list)
    splits: Splits = field(default_factory=Splits)
    groups: Groups | None = None

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.classes]

    def lookup(self) -> dict[Key, int]:
        """Each value's class index, or `VOID`."""
        scored = {key: index for index, each in enumerate(self.classes) for key in each.values}
        return scored | dict.fromkeys(self.ignore, VOID)

    def assign(self, key: Key, index: int) -> None:
        """Give a value to this class or to `VOID`, and take it from any other."""
        for values in self.ignore, *(each.values for each in self.classes):
            if key in values:
                values.remove(key)
        (self.ignore if index == VOID else self.classes[index].values).append(key)

    def describe_classes(self) -> list[str]:
        """One line for each, and one for what is not scored."""
        width = max(map(len, self.names))
        lines = [
            f"{index:>5}  {each.name:<{width}}  {some(map(spell, each.values))}"
            for index, each in enumerate(self.classes)
        ]
        if self.ignore:
            lines.append(f"Not scored: {some(map(spell, self.ignore), VOID)}.")
        return lines

    def to_plain(self) -> dict[str, Any]:
        return asdict(self, dict_factory=lambda items: {k.rstrip("_"): v for k, v in items})

    def to_yaml(self) -> str:
        plain = self.to_plain()
        return yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, allow_unicode=True)


def is_value(key: Key) -> bool:
    return isinstance(key, int) or key == TRANSPARENT or bool(COLOUR.fullmatch(key))


def hex_colour(channels: Sequence[int]) -> str:
    if len(channels) != 3 or not all(0 <= channel <= 255 for channel in channels):
        raise ValueError("a colour is three numbers from 0 to 255")
    return "#{:02x}{:02x}{:02x}".format(*channels)


def channels_of(colour: str) -> tuple[int, int, int]:
    red, green, blue = bytes.fromhex(colour[1:])
    return red, green, blue


def spell(key: Key) -> str:
    if isinstance(key, int):
        return f"value {key}"
    return f"colour {channels_of(key)}" if COLOUR.fullmatch(key) else key


def typed(key: Key) -> str:
    """As in data.ignore."""
    return "[{},{},{}]".format(*channels_of(str(key))) if COLOUR.fullmatch(str(key)) else str(key)


def read_spec(given: object) -> Spec:
    """From a YAML file, or from the plain values that a checkpoint holds."""
    origin = "data.spec" if isinstance(given, dict) else str(given)
    try:
        if not isinstance(given, dict):
            given = yaml.safe_load(read_text(Path(origin).expanduser()))
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{origin} is not YAML: {' '.join(str(error).split())}") from None
    spec: Spec = _typed(Spec, given, origin + ":")
    values = [*spec.ignore, *(key for each in spec.classes for key in each.values)]
    for kind, items in ("value", values), ("class", spec.names):
        if twice := [item for item, count in Counter(items).items() if count > 1]:
            raise UserError(f"{origin} has the {kind} {twice[0]} twice. Keep one.")
    for split in spec.splits.lists:
        check_choice(f"split in {origin}", split, SPLITS)
    for each in spec.classes:
        if not COLOUR.fullmatch(each.colour or BLACK):
            raise UserError(f"{origin} has the colour {each.colour}. Write it as in '#ff8000'.")
    return spec


def _typed(kind: Any, value: Any, place: str) -> Any:
    """`value` as this annotation has it. OmegaConf would take some names for interpolations."""
    outer, inner = get_origin(kind), get_args(kind)
    if outer in (Union, UnionType):
        fitting = type(value) if type(value) in inner else inner[0]
        return _typed(fitting, value, place)
    if hasattr(kind, "__dataclass_fields__") and isinstance(value, dict):
        hints = get_type_hints(kind)
        names = {name.rstrip("_"): name for name in hints}
        for key in value:
            check_choice(f"key in {place}", key, names)
        fields = {names[k]: _typed(hints[names[k]], v, f"{place} {k}") for k, v in value.items()}
        try:
            return kind(**fields)
        except TypeError:
            raise UserError(f"{place} {value} lacks its {next(iter(names))}.") from None
    if outer is list and isinstance(value, list):
        return [_typed(inner[0], item, place) for item in value]
    if outer is dict and isinstance(value, dict):
        return {_typed(inner[0], k, place): _typed(inner[1], v, place) for k, v in value.items()}
    if type(value) is kind or (outer is Literal and value in inner):
        return value
    wanted = " or ".join(map(str, inner)) if outer is Literal else (outer or kind).__name__
    wanted = "a mapping of fields" if hasattr(kind, "__dataclass_fields__") else wanted
    fix = " Text may need quotes." if kind is str else ""
    raise UserError(f"{place} must be {wanted}, not {value!r}.{fix}")
