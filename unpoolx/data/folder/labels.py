"""The decided meaning of masks: it turns a file into class indices, and a checkpoint keeps it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from unpoolx.data.folder import snapping
from unpoolx.data.folder.encodings import TRANSPARENT, Encodings, Key, key_of
from unpoolx.data.folder.findings import Findings, some
from unpoolx.data.folder.masks import BLACK, MAX_SHADES, Shade, read_labels
from unpoolx.data.folder.survey import Sample
from unpoolx.data.folder.tables import channels_of
from unpoolx.data.parallel import in_parallel
from unpoolx.data.source import VOID
from unpoolx.errors import UserError


@dataclass
class Labels:
    names: list[str]
    colours: list[str]  # for pictures
    lookup: dict[Key, int]  # to a class index or VOID
    encodings: Encodings
    binary: bool = False  # whatever is not in `lookup` is class 1
    from_alpha: bool = False
    snap: bool = False
    ignored_names: list[str] = field(default_factory=list)
    table: str | None = None  # a digest of the class table, if there was one

    def to_plain(self) -> dict[str, Any]:
        plain = asdict(self)
        plain["readings"] = plain.pop("encodings")  # its name in checkpoints
        return plain | {"lookup": {str(key): index for key, index in self.lookup.items()}}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Labels":
        lookup = {
            int(key) if key.lstrip("-").isdigit() else key: index
            for key, index in plain["lookup"].items()
        }
        fields: dict[str, Any] = plain | {"lookup": lookup}
        fields["encodings"] = fields.pop("readings")
        return cls(**fields)

    def index_of(self, shade: Shade) -> int | None:
        if shade.transparent and TRANSPARENT in self.lookup:
            return VOID
        return self.lookup.get(key_of(shade, self.encodings), 1 if self.binary else None)

    def decode(self, sample: Sample) -> np.ndarray:
        """Class indices or `VOID`, uint8, H x W."""
        mask = read_labels(sample.pair, sample.size, self.from_alpha)
        if sample.smeared and self.snap:
            targets, indices = self._snap_targets()
            return mask.paint(indices[snapping.nearest(mask, targets)])
        is_photo = len(mask.distinct) > max(MAX_SHADES, len(sample.shades))
        found = [None] if is_photo else [*map(self.index_of, mask.shades())]
        if None in found:
            raise UserError(
                f"{sample.pair.mask} has changed since it was checked. Start or resume the run."
            )
        return mask.paint(np.array(found, np.uint8))

    def check(self, samples: Sequence[Sample], hint: str, findings: Findings) -> list[set[int]]:
        """The indices in each mask. Afterwards, `smeared` marks the masks that need snapping."""
        present = []
        for sample in samples:
            unknown = {key_of(s, self.encodings) for s in sample.shades if self.index_of(s) is None}
            exact = bool(sample.shades) and not unknown and not self.binary
            sample.smeared = (sample.smeared and not exact) or (self.snap and bool(unknown))
            if sample.smeared and not self.snap:
                cause = "is a JPEG, whose compression has" if sample.lossy else "has"
                findings.problem(
                    sample.pair.mask,
                    f"{cause} smeared values between its labels. Export the masks again as PNG "
                    "without smoothing, or set data.snap=true to move each pixel to the nearest "
                    "label.",
                )
            elif unknown and not self.snap:
                findings.problem(sample.pair.mask, _unknown(unknown, hint))
            if (
                TRANSPARENT not in self.lookup
                and len({shade.transparent for shade in sample.shades if shade.colour == BLACK}) > 1
            ):
                findings.problem(
                    sample.pair.mask,
                    "has both black and transparent pixels. Fill the transparent ones with their "
                    "class, or leave them unscored with data.ignore=[transparent].",
                )
            present.append({i for i in map(self.index_of, sample.shades) if i is not None})
        if self.snap:
            self._check_snapping(samples, present, findings)
        return present

    def _snap_targets(self) -> tuple[np.ndarray, np.ndarray]:
        """The labels as RGB, and their class indices."""
        lookup = {0: 0, 255: 1} if self.binary else self.lookup
        colours = {channels_of(k): i for k, i in lookup.items() if isinstance(k, str) and "#" in k}
        greys = {(k, k, k): i for k, i in lookup.items() if isinstance(k, int)}
        targets = colours if len(set(colours.values()) - {VOID}) > 1 else greys
        return np.array(list(targets)).reshape(-1, 3), np.array(list(targets.values()), np.uint8)

    def _check_snapping(
        self, samples: Sequence[Sample], present: list[set[int]], findings: Findings
    ) -> None:
        targets, indices = self._snap_targets()
        smeared = [number for number, sample in enumerate(samples) if sample.smeared]
        if smeared and not snapping.are_apart(targets):
            findings.problem(
                samples[smeared[0]].pair.mask,
                f"cannot be snapped: the labels are less than {snapping.MIN_GAP} levels apart, so "
                "smearing has mixed them. Export the masks again as PNG. If they are further "
                "apart, give each class its value or colour in a class table.",
            )
            return

        def look(number: int) -> tuple[str | None, set[int]]:
            mask = read_labels(samples[number].pair, samples[number].size, self.from_alpha)
            found = np.unique(indices[snapping.nearest(mask, targets)])
            return snapping.stray_patch(mask, targets), set(found.tolist())

        for (stray, found), number in zip(
            in_parallel(look, smeared, "Snapping"), smeared, strict=True
        ):
            present[number] = found
            if stray:
                findings.problem(
                    samples[number].pair.mask,
                    f"has an area of about {stray}, which is near no label. Give every class, with "
                    "its value or colour, in a class table.",
                )
        if smeared:
            findings.note(f"Masks snapped to the nearest label: {len(smeared):,}.")

    def describe(self) -> list[str]:
        """One line for each class, and one for what is not scored."""
        shown: dict[int, list[str]] = {}
        kinds = {str if encoding == "colour" else int for encoding in self.encodings.values()}
        for key, index in self.lookup.items():
            if type(key) in kinds or index == VOID or not kinds:
                shown.setdefault(index, []).append(spell(key))
        if self.binary:
            shown[1] = ["anything else"]
        width = max(map(len, self.names))
        lines = [
            f"{index:>5}  {name:<{width}}  {', '.join(shown.get(index, []))}"
            for index, name in enumerate(self.names)
        ]
        if VOID in shown:
            lines.append(f"Not scored: {', '.join(self.ignored_names + shown[VOID])}.")
        return lines


def spell(key: Key) -> str:
    if isinstance(key, int):
        return f"value {key}"
    return key if key == TRANSPARENT else f"colour {channels_of(key)}"


def _unknown(keys: set[Key], hint: str) -> str:
    ordered = sorted(keys, key=lambda key: (isinstance(key, str), key))
    first = ordered[0]
    example = first if isinstance(first, int) else "[{},{},{}]".format(*channels_of(first))
    return (
        f"holds the unknown {some(map(spell, ordered))}. {hint} "
        f"To leave such pixels unscored, set data.ignore=[{example}]."
    )
