"""Brings the checkpoints of earlier releases to today's format. The files stay as they are."""

from typing import Any

from unpoolx.data.folder.spec import LISTED, REST, Class, Groups, Images, Masks, Spec, Splits


def to_format_2(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """What data=folder had `decided` becomes a spec, and the fingerprints of the `run`."""
    data = checkpoint["data"]
    if data["name"] == "folder" and "decided" in data["arguments"]:
        data = data | {"arguments": folder_arguments(data["arguments"])}
    return checkpoint | {"format_version": 2, "data": data}


def folder_arguments(stored: dict[str, Any]) -> dict[str, Any]:
    """The spec keeps how that release read files. What it did not store is suggested."""
    keys = {key: value for key, value in stored.items() if key != "decided"}
    decided, labels = stored["decided"], stored["decided"]["labels"]
    # The first release stored no patterns, and read each file's first page in 8-bit RGB.
    images, masks = [each or LISTED for each in decided.get("patterns", ())] or (None, None)
    bands = decided.get("bands")
    spec = Spec(
        images=Images(images, pages="first"),
        masks=Masks(masks, encoding=dict(labels["readings"]), rotation=decided["rotation"]),
        classes=[Class(x, [], c) for x, c in zip(labels["names"], labels["colours"], strict=True)],
        ignore=list(labels["ignored_names"]),
        splits=Splits(folds=keys.get("folds")),
        groups=Groups(keys.get("group"), copies=False),
    )
    how = spec.masks
    how.alpha, how.snap = labels["from_alpha"], labels["snap"]
    how.same_grid, how.shapes, how.unannotated = False, "as_listed", "background"
    how.encoding["scaled"] = how.encoding.get("grey", "grey")  # a TIFF's levels as they are shown
    if bands:
        spec.images = Images(
            images, bands["channels"], bands["dtype"], "bands" if bands["paged"] else "samples"
        )
        keys |= {"images": None, "masks": None}
    if not (
        masks
        and (labels["table"] or masks.lower().endswith((".json", ".txt")) or "{class}" in masks)
    ):
        how.format = "raster"  # labels that name their classes had a table of those
    for key, index in (labels["lookup"] | ({REST: 1} if labels["binary"] else {})).items():
        spec.assign(int(key) if key.lstrip("-").isdigit() else key, index)
    run = {"train": decided["trained"], "val": decided["held_out"], "table": labels["table"]}
    return keys | {"spec": spec.to_plain(), "run": run | {"test": decided.get("held_out_test", "")}}
