"""Which images stay on one side of a split: a patient's, copies, and neighbouring frames."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from unpoolx.data.folder import files as fs
from unpoolx.data.folder.pairing import Finder
from unpoolx.data.folder.report import Report, some
from unpoolx.data.folder.scan import Sample
from unpoolx.data.folder.spec import Groups
from unpoolx.errors import UserError

ALIKE, RESAVED, MASKS_ALIKE, NEIGHBOURS = 0.96, 0.998, 0.7, 0.5  # correlations of thumbnails
MIN_FRAMES, MIN_UNNUMBERED = 12, 5  # fewer folders or name starts are mostly kinds, as cat and dog
_PEOPLE = "patient|participant|subject|case|donor|animal|mouse"
_OTHERS = "subj?|pat|pt|control|ctrl|vol(?:ume|unteer)?"
_VISIT_OF_ONE = "case.*(?:patient|participant|subject)"
PATIENT = (
    rf"(?i)(?<![a-z])(?!{_VISIT_OF_ONE}[-_ ]?\d)(?:{_PEOPLE}|{_OTHERS})"
    r"(?:[-_ ]?id)?[-_ ]?([a-z]?)0*(\d+)"
)
_COPY = r"(?:[hv]?flip(?:ped)?|mirror(?:ed)?|aug|rot\d*)[-_]"
FIRST_NUMBER = rf"^(?:{_COPY})?(\D*\d+)(?![a-f]*\d)|.+(?=\.)"
SECOND_NUMBER, ALL_BUT_END = r"^\D*\d+\D+\d+(?![a-f]*\d)|.+(?=\.)", r"^(.+)[-_ ]|.+(?=\.)"
_VISIT = re.compile(r"(?i)(visit|session|ses|time(point)?|day|week|t)[-_ ]?\d+")
_NO_GROUP = re.compile(r"|nan|#?n/a|null|#[a-z/0]+[!?]")  # an empty cell, as programs write it
Samples = Sequence[Sample]


def suggest(every: Samples, pool: Samples, report: Report) -> Groups:
    """`pool` is what will be divided. Between a folder's own splits only patients count."""
    patients = [name for name in _named(PATIENT, every) if name]
    if not 1 < len({*patients}) < len(patients):
        return _by_other_names(pool, report) or Groups(blocks=_gap(in_order(pool)))
    # Where only some are called patients, another sign may group all, and keep those whole too.
    if len(patients) < len(every) == len(pool) and (other := _by_other_names(pool, Report())):
        pairs = {*zip(_named(PATIENT, pool), _named(str(other.by), pool), strict=True)}
        if sum(patient is not None for patient, _ in pairs) == len({*patients}):
            return other
    return Groups(PATIENT)


def _by_other_names(pool: Samples, report: Report) -> Groups | None:
    files = [*{sample.pair.address: sample for sample in pool}.values()]
    paths = {tuple(sample.pair.address.split("/")[:-1]) for sample in files}
    folders = {}  # the outermost first, each with the fewest groups that it must make
    for depth in range(max(map(len, paths), default=0)):
        names = {path[depth] for path in paths if path[depth:]}
        if not all(fs.split_of_folder(n) or fs.role_named(n) or _VISIT.fullmatch(n) for n in names):
            numbered = all(re.search(r"\d", name) for name in names)
            folders[f"^{'[^/]+/' * depth}([^/]+)/"] = 2 if numbered else MIN_UNNUMBERED
    starts = {FIRST_NUMBER: 2, SECOND_NUMBER: MIN_UNNUMBERED, ALL_BUT_END: MIN_UNNUMBERED}
    kinds = ""
    for sign, least in (folders | starts).items():
        found = _named(sign, files)
        sizes = Counter(name or n for n, name in enumerate(found))
        # A number that only some share, as 7 and 7_flip do, counts unless the images are a series.
        is_telling = sign == FIRST_NUMBER and _gap(in_order(pool)) is None
        most = 0.95 * len(files) if is_telling else len(files) / 1.5
        if not 2 <= len(sizes) <= most or max(sizes.values()) > 0.75 * len(files):
            continue
        uses = {(name, k) for name, s in zip(found, files, strict=True) for k in s.classes}
        own_classes = [*Counter(k for _, k in uses).values()].count(1)
        if len(sizes) >= least and (least == 2 or 2 * own_classes < len(sizes)):
            return Groups(sign, across_splits=False)
        kinds = kinds or some(sizes, 3) * (sign in folders)
    if kinds:
        fix = "If each is a patient or site, set data.group=folder"
        report.note(f"Warning: the folders {kinds} are taken for kinds of image. {fix}")
    return None


def in_order(samples: Samples) -> list[Sample]:
    """By file and page, with 10 after 9."""
    padded = {s: re.sub(r"\d+", lambda n: n[0].zfill(20), s.pair.address) for s in samples}
    return sorted(samples, key=lambda sample: (padded[sample], sample.pair.page))


def _gap(samples: Samples) -> int | None:
    """How many neighbours of a frame or a section are like it; None if they are no such series."""
    if len(samples) < MIN_FRAMES or len({*stacks_of(samples)} - {None}) > 1:
        return None
    images = _centred(samples, 0)

    def alike(lag: int) -> np.ndarray:
        return (images[lag:] * images[:-lag]).sum(1)

    # Images that are only sorted by kind are no less like their fourth neighbour than their first.
    if np.median(alike(1)) < NEIGHBOURS or (alike(1)[:-3] > alike(4)).mean() < 0.7:
        return None
    most = min(max(1, len(samples) // 20), 100)
    return next((lag for lag in range(1, most) if np.median(alike(lag + 1)) < NEIGHBOURS), most)


def _centred(samples: Samples, prior: int) -> np.ndarray:
    """Thumbnails without what the whole set has in common, as far as its size shows that."""
    images = np.stack([sample.thumbnails[0] for sample in samples])
    images = (images - images.sum(0) / (len(images) + prior)) * images.any(1, keepdims=True)
    return images / np.linalg.norm(images, axis=1, keepdims=True).clip(1e-6)


def near_copies(samples: Samples, least: float, first: int = 0) -> list[tuple[int, int]]:
    """Links each image to a later one, from `first` on, that is like it and has a like mask.

    Slices of two volumes may be as alike as copies are, so pages never count.
    """
    images, links = _centred(samples, 8), []
    images[[sample.pair.page is not None for sample in samples]] = 0
    masks = np.stack([sample.thumbnails[1] for sample in samples])
    for rows in np.array_split(np.arange(first or len(samples)), len(samples) ** 2 // 2**21 + 1):
        start = max(first, rows[0]) if len(rows) else 0
        for row, scores in zip(rows, images[rows] @ images[start:].T, strict=True):
            found = np.flatnonzero(scores > least) + start
            if len(found := found[found > row]):
                blank = ~masks[found].any(1) & ~masks[row].any() & (scores[found - start] > RESAVED)
                found = found[blank | (masks[found] @ masks[row] > MASKS_ALIKE)]
                links += [(int(row), int(other)) for other in found[:1]]
    return links


def thresholds(groups: Groups) -> list[float]:
    """Where names give the groups, or most images are alike, only resaved copies count."""
    return [np.inf] if not groups.copies else [RESAVED] if groups.by else [ALIKE, RESAVED]


def stacks_of(samples: Samples) -> list[str | None]:
    return [None if s.pair.page is None else s.pair.address for s in samples]


def group_keys(samples: Samples, groups: Groups, root: Path) -> list[list[str | None]]:
    """Columns in which related samples have the same entry."""
    columns = [group_names(samples, groups, root)] if groups.by else []
    if groups.copies:
        columns.append([sample.fingerprint.pixels for sample in samples])
        columns.append([s.pair.image.name.rpartition(".rf.")[0] for s in samples])  # Roboflow's
    return columns


def find_groups(samples: Samples, groups: Groups, root: Path) -> list[tuple[str, int]]:
    """Each sample's group: a name, and a number in case two have that name."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    columns, links = [*group_keys(samples, groups, root), stacks_of(samples)], []
    for column in columns:
        firsts: dict[str, int] = {}
        links += [(k, firsts.setdefault(key, k)) for k, key in enumerate(column) if key]
    for least in thresholds(groups):
        ends = np.array(links + near_copies(samples, least), int).reshape(-1, 2).T
        graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), (len(samples),) * 2)
        labels = csgraph.connected_components(graph, directed=False)[1].tolist()
        if 2 * max(Counter(labels).values()) <= len(samples):
            break
    own = zip(columns[0 if groups.by else -1], samples, strict=True)
    names = [name or sample.pair.name for name, sample in own]
    first = dict(sorted(zip(labels, names, strict=True), reverse=True))
    return [(first[label], label) for label in labels]


def group_names(samples: Samples, groups: Groups, root: Path) -> list[str | None]:
    """None for an image that has no group."""
    if not groups.has_table:
        return _named(str(groups.by), samples)
    table = root / str(groups.by)  # another folder that is scored need not have it
    return _listed(table, samples) if table.is_file() else [None] * len(samples)


def require_all_named(samples: Samples, groups: Groups, root: Path) -> None:
    if not groups.by or ".rf" in groups.by:  # Roboflow renames only the images that it copies
        return
    named = zip(samples, group_names(samples, groups, root), strict=True)
    if outside := dict.fromkeys(sample.pair.image for sample, name in named if name is None):
        text = f"is not found in {some(outside, 3)}. Every image needs a group."
        raise UserError(f"data.group={groups.by} {text}")


def _named(by: str, samples: Samples) -> list[str | None]:
    paths = [sample.pair.address for sample in samples]
    if by == "folder":  # the same one in every split
        names = ([n for n in path.split("/")[:-1] if not fs.split_of_folder(n)] for path in paths)
        return ["/".join(each) or "." for each in names]
    try:
        found = [re.search(by, path.rpartition("/")[2]) for path in paths]
    except (re.error, OverflowError, RecursionError) as error:
        forms = "folder, false, a CSV file or a regular expression"
        raise UserError(f"data.group must be {forms}, and {by!r} is not: {error}.") from None
    if "/" in by or by == PATIENT or not all(found):
        found = [re.search(by, path) for path in paths]
    return [m and ("/".join(filter(None, m.groups())) or m[0]) for m in found]


def _listed(table: Path, samples: Samples) -> list[str | None]:
    """One column has images. The group is in the other, or under a header such as `patient`."""
    paths, rows = [s.pair.address for s in samples], next(fs.csv_readings(table))
    finder = Finder(fs.File(path, Path(path), (), None) for path in {*paths})
    hits = Counter(k for row in rows for k, cell in enumerate(row) if finder.find(cell))
    image = max(sorted(hits), key=hits.__getitem__, default=0)
    start = next((n for n, row in enumerate(rows) if any(map(finder.find, row[image:][:1]))), 0)
    header = next((row for row in rows[:start][::-1] if sum(map(bool, row)) > 1), [])
    named = (k for k, cell in enumerate(header) if re.search(f"(?i)group|{_PEOPLE}", cell))
    filled = sorted({k for row in rows[start:] for k, cell in enumerate(row) if cell} - {image})
    if (column := next((k for k in named if k != image), None)) is None and len(filled) != 1:
        text = "needs a column of images, and one of their groups. Give that the header 'group'."
        raise UserError(f"{table} {text}")
    column, groups = filled[0] if column is None else column, dict[str, str]()
    for row in (row for row in rows[start:] if len(row) > max(image, column)):
        name = re.sub(r"(?<=\d)[.,]0+$", "", fs.fold(row[column]))  # pandas writes 7 as 7.0
        for file in () if _NO_GROUP.fullmatch(name) else finder.find(row[image]):
            if groups.setdefault(file.address, name) != name:
                raise UserError(f"{table} puts {file.path} in two groups. Give its folder too.")
    return [groups.get(path) for path in paths]
