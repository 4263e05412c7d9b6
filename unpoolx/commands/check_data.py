"""unpoolx check-data"""

from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from unpoolx import data
from unpoolx.commands.contact_sheet import Tile, save_sheet
from unpoolx.commands.main import command_line
from unpoolx.commands.overrides import as_typed, job_overrides
from unpoolx.data.folder.dataset import FolderSplit
from unpoolx.data.folder.report import DataError, Report, printable, summarise
from unpoolx.data.formats.bands import RGB, Bands, shown
from unpoolx.data.parallel import in_parallel
from unpoolx.data.source import VOID, MaskedImages, SegmentationSource
from unpoolx.engine.build import Config, arguments, resolved
from unpoolx.engine.run_folder import require_not_of_a_run
from unpoolx.errors import UserError
from unpoolx.files import Author

AUTHOR = Author("check-data")
TILES = {"train": 12, "val": 4, "test": 4}
SMALL_SET = 1000  # training images


@dataclass
class Census:
    pixels: np.ndarray  # of each mask value, void included
    masks: np.ndarray  # how many have it
    example: np.ndarray  # the index of the last one that has it
    size: tuple[int, ...] = (0, 0)  # the greatest height and width


def run(config: DictConfig) -> None:
    plain = resolved(config)
    out, sheet = _outputs(plain["out"], plain["sheet"])
    report: dict[str, Any] = {"data": plain["data"]["name"], "pixels": {}, "channels": None}
    findings = Report()
    spec_out = _spec_path(plain["spec_out"])
    if source := _open(plain["data"], findings):
        if spec_out:
            if not (description := source.description()):
                raise UserError(f"{source.name} has no spec to write. spec_out is for data=folder.")
            AUTHOR.write_text(spec_out, description)
            print(f"Spec: {spec_out}. To read the folder by it, set data.spec={spec_out}")
        names = plain["splits"] or source.splits
        censuses, tiles = {}, []
        for name in [names] if isinstance(names, str) else names:
            try:
                split = source.split(name)
            except UserError as error:
                findings.problem(None, str(error))
                continue
            earlier = len(findings.problems)
            census = _take_census(split, f"Counting {name}", findings)
            if len(findings.problems) == earlier:
                censuses[name] = census
                tiles += _tiles(name, split, census, source.bands)
        if censuses:
            report |= _counts(source, censuses)
            print(printable(_frequencies(source, censuses)))
            with AUTHOR.replacing(sheet) as file:
                save_sheet(file, tiles, source.class_names, source.class_colours)
            print(f"Contact sheet: {sheet}")
    problems = list(dict.fromkeys(findings.problems))
    warnings = source.warnings if source else ()
    if out:
        for key, lines in ("problems", problems), ("warnings", warnings):
            report[key] = [printable(str(line), "utf-8") for line in lines]
        AUTHOR.write_json(out, report)
    if problems:
        raise UserError(summarise(problems))
    print("No problems found, but see the warnings above." if warnings else "No problems found.")
    if source and not source.generated and 0 < report["images"].get("train", 0) <= SMALL_SET:
        print(_recommendation(censuses["train"].size))


def _recommendation(size: tuple[int, ...]) -> str:
    runtime = HydraConfig.get().runtime
    keys = [as_typed(each) for each in job_overrides() if each.lstrip("+~").startswith("data.")]
    recipe = resources.files("unpoolx.configs") / "experiment" / "small_set.yaml"
    crop = tuple(OmegaConf.create(recipe.read_text("utf-8")).augment.crop)
    if (fitting := tuple(map(min, crop, size))) != crop:  # or it would train on padding
        keys.append("augment.crop=[{},{}]".format(*fitting))
    keys = ["experiment=own_small_set_pretrained", f"data={runtime.choices['data']}", *keys]
    for source in runtime.config_sources:
        if source.provider == "command-line":  # in front, since Hydra takes no flag among keys
            keys = ["--config-dir", source.path, *keys]
    command = command_line("train", *keys)
    return (
        f"\nFor a set of this size, start with:\n  {command}\n"
        "That needs timm, and downloads weights; experiment=own_small_set needs neither.\n"
        "If the images have an up and a down, add augment.rotate=15 augment.vertical_flip=false "
        "task.flips=horizontal."
    )


def _open(config: Config, findings: Report) -> SegmentationSource | None:
    """The data set, or as much of it as has no problem."""
    try:
        source = data.create(config["name"], **arguments(config))
    except DataError as error:
        findings.problems += error.problems
        return error.sound
    except UserError as error:  # in the report too, which would otherwise be an earlier check's
        findings.problem(None, str(error))
        return None
    if not isinstance(source, SegmentationSource):
        raise UserError(f"{source.name} has no masks to check. Choose a segmentation set.")
    return source


def _outputs(out: object, sheet: object) -> tuple[Path | None, Path]:
    report = Path(str(out)).expanduser() if out else None
    if report and (report.is_dir() or report.suffix.lower() != ".json"):
        raise UserError(f"out={report} is not a JSON file. Give a name that ends in .json.")
    if report:
        require_not_of_a_run(report)
    default = (report or Path("check-data")).with_suffix("")
    picture = Path(str(sheet or f"{default}-sheet.png")).expanduser()
    if picture.suffix.lower() != ".png":
        raise UserError(f"sheet={picture} is not a PNG file. Give a name that ends in .png.")
    AUTHOR.require_replaceable(*filter(None, [report, picture]))
    return report, picture


def _spec_path(given: object) -> Path | None:
    if not given:
        return None
    path = Path(str(given)).expanduser()
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"spec_out={path} is not a YAML file. Give a name that ends in .yaml.")
    require_not_of_a_run(path)
    AUTHOR.require_replaceable(path)
    return path


def _take_census(split: MaskedImages, title: str, findings: Report) -> Census:
    """Read the split as training will, unless it has been read already."""

    def count(index: int) -> tuple[np.ndarray, list[int], list[str]]:
        if isinstance(split, FolderSplit):
            return split.pixel_counts(index), [*split.samples[index].size[::-1]], []
        pixels, size, errors = np.zeros(VOID + 1, np.int64), [0, 0], []
        for read in split.image, split.mask:
            try:
                if (tensor := read(index)).ndim == 2:
                    pixels = tensor.flatten().bincount(minlength=VOID + 1).numpy()
                    size = list(tensor.shape)
            except UserError as error:
                errors.append(str(error))
        return pixels, size, errors

    census = Census(*np.zeros((3, VOID + 1), np.int64))
    for index, (pixels, size, errors) in enumerate(in_parallel(count, range(len(split)), title)):
        census.pixels += pixels
        census.size = tuple(map(max, census.size, size))
        census.masks += pixels > 0
        census.example[pixels > 0] = index
        for error in errors:
            findings.problem(None, error)
    return census


def _tiles(name: str, split: MaskedImages, census: Census, bands: Bands | None) -> list[Tile]:
    """Where mistakes show: rotated photos and the rarest classes. Then an even spread."""
    count = min(TILES.get(name, 4), len(split))
    samples = split.samples if isinstance(split, FolderSplit) else []
    turned = {s.orientation: index for index, s in enumerate(samples) if s.orientation != 1}
    rare = [census.example[value] for value in np.argsort(census.masks) if census.masks[value]]
    spread = [step * len(split) // count for step in range(count)]
    wanted = dict.fromkeys([*turned.values(), *map(int, rare[: count // 2]), *spread])
    return [
        Tile.of(
            f"{name}: {samples[index].pair.title if samples else index}",
            shown(split.image(index), bands),
            split.mask(index),
        )
        for index in sorted(list(wanted)[:count])
    ]


def _counts(source: SegmentationSource, censuses: dict[str, Census]) -> dict[str, Any]:
    classes = len(source.class_names)
    return {
        "generated": source.generated,
        "classes": source.class_names,
        "channels": (source.bands or RGB).channels,
        "images": {name: len(source.split(name)) for name in censuses},
        "pixels": {name: census.pixels[:classes].tolist() for name, census in censuses.items()},
        "ignored_pixels": {name: int(census.pixels[VOID]) for name, census in censuses.items()},
        "masks": {name: census.masks[:classes].tolist() for name, census in censuses.items()},
    }


def _frequencies(source: SegmentationSource, censuses: dict[str, Census]) -> str:
    rows = {index: f"{index:>5}  {name}" for index, name in enumerate(source.class_names)}
    if any(census.pixels[VOID] for census in censuses.values()):
        rows[VOID] = "       not scored"
    width = max(map(len, rows.values()))
    titles = (f"{name} ({len(source.split(name)):,})" for name in censuses)
    lines = [
        "\nShare of all pixels, and the number of masks with the class:",
        " " * width + "".join(f"{title:>18}" for title in titles),
    ]
    for index, label in rows.items():
        cells = (
            f"{census.pixels[index] / census.pixels.sum():>11.3%}{census.masks[index]:>7,}"
            for census in censuses.values()
        )
        lines.append(f"{label:<{width}}{''.join(cells)}")
    return "\n".join(lines)
