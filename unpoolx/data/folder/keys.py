"""The ``data.*`` keys: checked, and written into a spec where they fix a field of it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unpoolx.checks import check_choice, check_count, check_flag
from unpoolx.data.folder.files import names_files
from unpoolx.data.folder.spec import Groups, Key, Spec, Splits, hex_colour, is_value
from unpoolx.errors import UserError


@dataclass
class Keys:
    """Those of configs/data/folder.yaml, and `run`."""

    root: str | Path | None = None
    images: str | None = None
    masks: str | None = None
    classes: Any = None
    ignore: Any = None  # an empty list also overrules the convention for 255
    encoding: str = "auto"
    snap: bool = False
    mask_rotation: Any = "auto"
    skip_unpaired: bool = False
    val_fraction: float = 0.2
    split_seed: int = 0
    channels: int | None = None
    group: str | bool | None = None
    folds: int | None = None
    fold: int = 0
    test_fraction: float | None = None
    unannotated: Any = "auto"
    spec: str | Path | dict[str, Any] | None = None
    run: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.encoding = "colour" if self.encoding == "color" else self.encoding
        check_choice("data.encoding", self.encoding, ("auto", "index", "colour", "alpha", "binary"))
        check_choice("data.mask_rotation", self.mask_rotation, ("auto", "upright", "stored"))
        check_choice("data.unannotated", self.unannotated, ("auto", "background", "skip"))
        check_flag("data.snap", self.snap)
        check_flag("data.skip_unpaired", self.skip_unpaired)
        if self.channels is not None:
            check_count("data.channels", self.channels)
        if self.ignore is not None:
            items = self.ignore if isinstance(self.ignore, list | tuple) else [self.ignore]
            self.ignore = [_ignored(item) for item in items]

    def ignored_values(self) -> set[Key]:
        keys = {key for key in self.ignore or [] if is_value(key)}
        greys = {int(key[1:3], 16) for key in keys if re.fullmatch(r"#(..)\1\1", str(key))}
        return keys | greys  # a mask in which every colour is a grey is read by level

    def ignored_names(self) -> list[str]:
        return [key for key in self.ignore or [] if not is_value(key)]

    def write_reading(self, spec: Spec) -> None:
        """The fields that a stored run may be given anew."""
        how = spec.masks
        how.snap, how.alpha = how.snap or self.snap, how.alpha or self.encoding == "alpha"
        if self.unannotated != "auto":
            how.unannotated = self.unannotated
        if self.images or self.masks:
            how.format, how.names, spec.unused = None, None, []

    def write_meaning(self, spec: Spec, root: Path) -> None:
        """The classes, splits and groups, which a stored run keeps."""
        if self.classes is not None or self.encoding != "auto":
            spec.classes, spec.masks.encoding = [], {}
        plan = Splits(None, {}, self.val_fraction, self.test_fraction, self.folds, self.split_seed)
        for name, value in vars(plan).items():
            if value != getattr(Splits(), name):
                setattr(spec.splits, name, value)
        if str(self.group).lower() == "false":
            spec.groups = Groups(copies=False)
        elif self.group is not None:
            spec.groups = Groups(str(self.group))
            if spec.groups.has_table:  # a spec holds no absolute path
                path = find_file(self.group, root)
                if path is None:
                    text = f"is neither in {root} nor in the working folder"
                    raise UserError(f"data.group={self.group} {text}.")
                spec.groups.by = Path(os.path.relpath(path.resolve(), root.resolve())).as_posix()


def _ignored(item: Any) -> Key:
    if type(item) in (int, str):
        return item.lower() if str(item).startswith("#") else item
    try:
        return hex_colour(item)
    except (TypeError, ValueError):
        raise UserError(
            f"data.ignore has {item!r}. Give class names, mask values or colours, as in "
            "data.ignore=[Void,255,[224,224,192]]."
        ) from None


def find_file(given: object, root: Path) -> Path | None:
    """In the root, or else in the working folder."""
    return next(filter(Path.is_file, (root / str(given), Path(str(given)).expanduser())), None)


def existing_folder(root: str | Path | None) -> Path:
    if root is None:
        raise UserError("data=folder needs data.root=DIR, the folder with your images and masks.")
    path = Path(os.path.abspath(os.path.expanduser(str(root))))  # noqa: PTH100, PTH111
    if not path.is_dir():
        cause = "is a file. If it is an archive, unpack it" if path.exists() else "does not exist"
        raise UserError(f"{path} {cause}. Set data.root to the folder with your images and masks.")
    return path


def relative_pattern(role: str, given: object, root: Path) -> str | None:
    """Relative to the root, so that a checkpoint scored on another root never reads the old one."""
    if given is None:
        return None
    path = Path(str(given))
    if not path.is_absolute() and names_files(str(given)) and ".." not in path.parts:
        return str(given)
    path = path.relative_to(root) if path.is_relative_to(root) else path
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise UserError(
            f"data.{role} must name a folder or files inside {root}. Set data.root to a folder "
            "above both the images and the masks, or link them into one."
        )
    return path.as_posix()
