"""The palette that makes a predicted mask look like the masks that its model was trained on."""

from unpoolx.data.folder.labels import Labels
from unpoolx.data.folder.patterns import POLYGON_SUFFIXES
from unpoolx.data.folder.tables import channels_of
from unpoolx.deploy.overlay import Colours
from unpoolx.engine.checkpoint import Checkpoint


def mask_palette(saved: Checkpoint) -> Colours:
    """Each class's colour or grey level in the user's masks, and else its colour in pictures."""
    colours: Colours = saved["data"].get("class_colours", ())
    decided = (
        saved["data"]["arguments"].get("decided") if saved["data"]["name"] == "folder" else None
    )
    if not decided or decided.get("patterns", [""])[-1].lower().endswith(POLYGON_SUFFIXES):
        return colours
    labels = Labels.from_plain(decided["labels"])
    lookup = ({255: 1, "#ffffff": 1} if labels.binary else {}) | labels.lookup
    # Of several values for one class, the first counts.
    greys = {index: key for key, index in reversed(lookup.items()) if isinstance(key, int)}
    painted = {index: str(key) for key, index in reversed(lookup.items()) if "#" in str(key)}
    classes, encodings = range(len(labels.names)), set(labels.encodings.values())

    if encodings & {"colour", "index"} and painted.keys() & set(classes):
        return [channels_of(painted[k]) if k in painted else colours[k] for k in classes]
    levels = [min(greys.get(k, -1), 255) for k in classes]  # white in 16 bits is white in 8
    # Where the values are the indices, a mask holds them already, and colours make them visible.
    if levels == list(classes) or min(levels) < 0 or len(set(levels)) < len(levels):
        return colours
    return [(level,) * 3 for level in levels]
