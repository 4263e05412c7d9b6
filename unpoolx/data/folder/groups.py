"""``data.group``: the images that must stay on one side of a split, such as a patient's."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from unpoolx.data.folder.findings import Findings, some
from unpoolx.data.folder.holdout import Parts, Plan
from unpoolx.data.folder.layout import role_named, split_of_folder
from unpoolx.data.folder.survey import Sample
from unpoolx.errors import UserError

_COPIES = r"(.+)\.rf\."  # Roboflow's augmented copies
_ALL_BUT_END = r"^(.+)[-_ ]|.+"
# What grouped files look like: each setting, and what it would keep together.
_SIGNS = {
    _COPIES: "copies of one photo",
    "folder": "images of one folder",
    r"^\D*\d*": "images whose names start alike",
    _ALL_BUT_END: "images whose names differ only at the end",
}


def check_group(group: object) -> None:
    try:
        if group is not None:
            re.compile(group)  # type: ignore[call-overload]
    except (re.error, TypeError, OverflowError, RecursionError) as error:
        raise UserError(
            f"data.group must be folder or a regular expression, and {group!r} is not: {error}."
        ) from None


def groups_of(samples: Sequence[Sample], group: str, root: Path) -> list[str | None]:
    """None for an image that the expression is not found in."""
    paths = [sample.pair.image.relative_to(root) for sample in samples]
    if group == "folder":  # the same one in every split
        folders = ((n for n in path.parts[:-1] if not split_of_folder(n)) for path in paths)
        return ["/".join(names) for names in folders]
    found = [re.search(group, path.name) for path in paths]
    if "/" in group or (not all(found) and group != _COPIES):
        found = [re.search(group, path.as_posix()) for path in paths]
    return [m and ("/".join(filter(None, m.groups())) or m[0]) for m in found]


def split_up(parts: Parts, plan: Plan, group: str | None, root: Path, findings: Findings) -> Parts:
    """`parts` are the splits on disk. Returns those that are made of them."""
    if plan.test_fraction and "test" in parts:
        raise UserError(f"{root} has a test split already. Leave out data.test_fraction.")
    pool, has_val = parts.get("train", []), "val" in parts and not plan.folds
    if plan.folds and "val" in parts:
        pool = pool + parts["val"]
        findings.note("The folds are made of the training and validation images together.")
    if not pool or (least := plan.least_groups(has_val)) == 1:
        return {}
    if len(pool) < least:
        pairs = "one training pair" if len(pool) == 1 else f"{len(pool)} training pairs"
        raise UserError(f"{root} has {pairs}, but its splits need {least}. Add more pairs.")
    groups = None
    if group is not None:
        groups = _required_groups(pool, group, root)
        if (count := len(set(groups))) < least:
            raise UserError(
                f"data.group={group} makes {count} of the {least} groups that the splits need: "
                f"{some(dict.fromkeys(name or '.' for name in groups))}. Give a regular expression "
                "that finds the group in each image's path, as in data.group='patient\\d+'."
            )
        findings.note(f"Each of the {count:,} groups of data.group stays in one split.")
    elif any(sample.pair.page is not None for sample in pool):
        groups = [sample.pair.image.relative_to(root).as_posix() for sample in pool]
        if len(set(groups)) < least:
            return _in_blocks(pool, plan, has_val, findings)
        findings.note("The pages of a stack stay in one split.")
    return plan.divide(pool, groups, has_val)


def _in_blocks(pool: list[Sample], plan: Plan, has_val: bool, findings: Findings) -> Parts:
    """Neighbouring pages are nearly copies, so each split gets one run of them."""
    findings.note(
        "Warning: there are too few stacks to hold out whole ones, so runs of pages are held out. "
        "Scores on another specimen may be lower."
    )
    sizes = {split: len(part) for split, part in plan.divide(pool, None, has_val).items()}
    end = len(pool) - sizes.get("test", 0)
    start, stop = end - sizes.get("val", 0), end
    if plan.folds:
        start, stop = (end * fold // plan.folds for fold in (plan.fold, plan.fold + 1))
    parts = {"train": pool[:start] + pool[stop:end], "val": pool[start:stop], "test": pool[end:]}
    return {split: parts[split] for split in sizes}


def _required_groups(samples: Sequence[Sample], group: str, root: Path) -> list[str]:
    found = groups_of(samples, group, root)
    outside = [s.pair.image for s, name in zip(samples, found, strict=True) if name is None]
    if outside and (group != _COPIES or len(outside) == len(samples)):
        raise UserError(
            f"data.group={group} is not found in {some(outside, 3)}. Give folder, or a regular "
            "expression that every image's path has."
        )
    return [s.pair.name if name is None else name for s, name in zip(samples, found, strict=True)]


def warn_of_shared_groups(
    parts: Parts, made: Parts, group: str | None, root: Path, findings: Findings
) -> None:
    """`made` are the splits that were held out here, and not given on disk."""
    for sign, meaning in ({group: "images of one group"} if group else _SIGNS).items():
        # In a user's own splits, only copies are sure to be a mistake.
        looked_at = parts if group or sign == _COPIES else made
        samples = [sample for part in looked_at.values() for sample in part]
        names = groups_of(samples, sign, root)
        sizes = Counter(names)
        if not group and sign != _COPIES:
            plain = sign == "folder" and all(map(role_named, map(str, sizes)))
            plain = plain and not any("/" in str(name) for name in sizes)
            least = 5 if sign == _ALL_BUT_END else 2  # fewer are mostly kinds, as in cat_1, dog_1
            if plain or not least <= len(sizes) <= len(samples) / 1.5:
                continue
        group_of = {id(sample): name for sample, name in zip(samples, names, strict=True)}
        trained = {group_of[id(sample)] for sample in looked_at.get("train", [])} - {None}
        for split in "val", "test":
            own = dict.fromkeys(group_of[id(sample)] for sample in looked_at.get(split, []))
            if shared := [name or "." for name in own if name in trained]:
                fix = "Move each of them into one split."
                if split in made and not group:
                    fix = f"To keep them on one side, set data.group={shlex.quote(sign)}"
                elif not group:
                    fix += f" Or split them anew with data.group={shlex.quote(sign)} data.folds=5"
                findings.note(
                    f"Warning: '{split}' and 'train' both have {meaning} ({some(shared, 3)}). If "
                    f"these show one patient, site or photo, scores are too high. {fix}"
                )
                return
