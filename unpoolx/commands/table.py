"""unpoolx table"""

from pathlib import Path

from omegaconf import DictConfig

from unpoolx.comparison.markup import markdown_table, markdown_text
from unpoolx.comparison.table import label
from unpoolx.data.folder.shapes import read_json
from unpoolx.errors import UserError
from unpoolx.tasks.confusion import distance_unit, score_cell
from unpoolx.tasks.task import Scores

COLUMNS = {
    **{key: label(key) for key in ("foreground_dice", "case_dice", "miou", "boundary_f1")},
    "hd95": "HD95",
    "missed": "Missed",
    "surface_dice": "Surface Dice %",
}


def run(config: DictConfig) -> None:
    folder = Path(str(config.input)).expanduser()
    if not config.input or not (files := sorted(folder.glob("[!.]*.json"))):
        raise UserError("input= must be a folder of the JSON files that eval out= writes.")
    scored = {file: _read(file) for file in files}
    first = scored[files[0]]
    for file, scores in scored.items():
        if _truth(scores) != _truth(first):
            raise UserError(f"{file} was scored on other images or classes than {files[0]}.")
    with_distances = {_distances(each): file for file, each in scored.items() if "hd95" in each}
    if len(with_distances) > 1:
        one, other, *_ = with_distances.values()
        raise UserError(f"{one} and {other} differ in tolerance=, or in its unit.")

    keys = [key for key in COLUMNS if any(each.get(key) is not None for each in scored.values())]
    body = [
        [markdown_text(file.stem), *(_cell(scores, key) for key in keys)]
        for file, scores in scored.items()
    ]
    print(markdown_table(["", *(COLUMNS[key] for key in keys)], body))
    about = f"{first['images']} {'generated ' * first['generated']}images"
    print(f"\nOn {about} of the {first['split']} split.", *with_distances)


def _read(file: Path) -> Scores:
    scores = read_json(file)
    if not isinstance(scores, dict) or not {"generated", "split", "case_dice"} <= scores.keys():
        raise UserError(f"{file} holds no segmentation scores. Write it with eval out=.")
    return scores


def _truth(scores: Scores) -> object:
    """Other masks would hardly have the same number of pixels in each class."""
    return scores["split"], scores["images"], [each["pixels"] for each in scores["classes"]]


def _distances(scores: Scores) -> str:
    return f"HD95 is in {distance_unit(scores)}, and surface Dice within {scores['tolerance']:g}."


def _cell(scores: Scores, key: str) -> str:
    return "≥ " * bool(scores.get(f"{key}_bounds")) + score_cell(key, scores.get(key))
