"""Reads COCO JSON: polygons and run lengths, for the images that it lists."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from unpoolx.data.folder.findings import Findings, some
from unpoolx.data.folder.layout import File, bare_name, fold, shared_length, split_within
from unpoolx.data.folder.lists import Finder
from unpoolx.data.folder.pairing import Pair, Pairing
from unpoolx.data.folder.polygons import canvas, class_name, decode, faults_of, fill
from unpoolx.errors import UserError


@dataclass(frozen=True)
class Coco:
    path: Path
    names: tuple[str, ...]
    image: dict[str, Any]
    objects: list[tuple[int, Any]]  # an index into `names`, and a segmentation

    def draw(self, size: tuple[int, int], page: int) -> np.ndarray:
        with faults_of(self.path, f"COCO JSON, at {self.image['file_name']}"):
            indices = canvas(
                self.image.get("width") or size[0], self.image.get("height") or size[1]
            )
            for index, outline in self.objects:
                if not outline:
                    raise UserError(
                        f"{self.path} has only a box for a '{self.names[index]}' in "
                        f"{self.image['file_name']}. Outline it, and export for segmentation."
                    )
                indices[_region(outline, indices.shape)] = index
            return indices


def _region(outline: Any, shape: tuple[int, ...]) -> np.ndarray:
    from pycocotools import mask as coco

    if not isinstance(outline, dict):
        return fill(outline if isinstance(outline[0], list) else [outline], shape)
    if tuple(map(int, outline["size"])) != shape:
        raise ValueError(f"run lengths for {outline['size']} are on an image of {list(shape)}")
    outline = {"size": list(shape), "counts": outline["counts"]}
    if isinstance(outline["counts"], list):
        runs = outline["counts"] = [*map(int, outline["counts"])]
        if sum(runs) != shape[0] * shape[1]:
            raise ValueError("run lengths do not add up to the image's size")
        outline = coco.frPyObjects(outline, *shape)
    return decode(outline)


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys()


def has_outlines(content: dict[str, Any]) -> bool:
    objects = content["annotations"] if isinstance(content["annotations"], list) else []
    return any(isinstance(each, dict) and each.get("segmentation") for each in objects)


def pair_listed(
    contents: dict[File, Any], pictures: list[File], skip_unpaired: bool, findings: Findings
) -> Pairing:
    finder = Finder(pictures)
    pairs: dict[File, Pair] = {}
    listed: dict[Path, Path] = {}
    unlabelled: list[File] = []
    for file, content in contents.items():
        split, missing = split_within(file.path.stem)[0] or file.split, []
        with faults_of(file.path, "COCO JSON"):
            drawings = _drawings(file.path, content)
        for drawing in drawings:
            name = str(drawing.image["file_name"]).replace("\\", "/")
            found = _nearest(finder.find(name, split or "train"), file.path)
            if not found:
                missing.append(name)
            elif len(found) > 1:
                files = some(each.path for each in found)
                findings.problem(
                    file.path, f"lists '{name}', which could be {files}. Set data.images."
                )
            elif (image := found[0]).path in listed:
                findings.problem(
                    image.path, f"is listed in {listed[image.path]} and in {file.path}. Keep one."
                )
            elif split == "test" and not content["annotations"]:  # its labels are withheld
                listed[image.path] = file.path
                unlabelled.append(image._replace(split=split))
            else:
                listed[image.path] = file.path
                pair = Pair(image.path, file.path, fold(bare_name(name)), drawing=drawing)
                pairs[image._replace(split=split or image.split)] = pair
        if missing and skip_unpaired:
            findings.note(f"Skipped, since {file.path} lists them in vain: {some(missing)}.")
        elif missing:
            findings.problem(
                file.path,
                f"lists images that are not there: {some(missing)}. Add them, or set "
                "data.skip_unpaired=true.",
            )
    homes = {path.parent for path in listed}
    lone = [file for file in pictures if file.path.parent in homes and file.path not in listed]
    return Pairing(dict(sorted(pairs.items())), lone + unlabelled, [])


def _nearest(files: Sequence[File], path: Path) -> list[File]:
    shared = [shared_length([file.path.parts, path.parts]) for file in files]
    return [file for file, depth in zip(files, shared, strict=True) if depth == max(shared)]


def _drawings(path: Path, content: dict[str, Any]) -> list[Coco]:
    used = {str(each["category_id"]) for each in content["annotations"]}
    categories = sorted(content["categories"], key=lambda each: int(each["id"]))
    # Roboflow lists the parent of all classes as one more.
    parents = {each.get("supercategory") for each in categories}
    named = {
        str(each["id"]): class_name(each["name"])
        for each in categories
        if str(each["id"]) in used
        or each["name"] not in parents
        or each["name"] == each.get("supercategory")
    }
    index_of = {key: index for index, key in enumerate(named)}
    images = {str(image["id"]): image for image in content["images"] if image["file_name"]}
    if len(images) < len(content["images"]):
        raise ValueError("two images have one id")
    objects = defaultdict(list)
    for each in content["annotations"]:
        image, category = str(each["image_id"]), str(each["category_id"])
        if image not in images or category not in named:
            raise ValueError(f"the image {image} or the category {category} is used but not listed")
        objects[image].append((index_of[category], each.get("segmentation")))
    names = tuple(named.values())
    return [Coco(path, names, image, objects[key]) for key, image in images.items()]
