"""The palette that makes a predicted mask look like the masks that its model was trained on."""

from unpoolx.checkpoints.checkpoint import Checkpoint
from unpoolx.data.folder.spec import COLOUR, REST, WHITE, Key, channels_of, read_spec
from unpoolx.prediction.overlay import Colours


def mask_palette(saved: Checkpoint) -> Colours:
    """Each class's colour or grey level in the user's masks, and else its colour in pictures."""
    colours: Colours = saved["data"].get("class_colours", ())
    if saved["data"]["name"] != "folder" or not saved["data"]["arguments"].get("spec"):
        return colours
    spec = read_spec(saved["data"]["arguments"]["spec"])
    if (spec.masks.files or "").lower().endswith((".json", ".txt")):
        return colours
    binary: dict[Key, int] = {255: 1, WHITE: 1} if REST in spec.lookup() else {}
    lookup = binary | spec.lookup()
    # Of several values for one class, the first counts.
    greys = {index: key for key, index in reversed(lookup.items()) if isinstance(key, int)}
    painted = {
        index: str(key) for key, index in reversed(lookup.items()) if COLOUR.fullmatch(str(key))
    }
    classes, encodings = range(len(spec.classes)), set(spec.masks.encoding.values())

    if encodings & {"colour", "index"} and painted.keys() & set(classes):
        return [channels_of(painted[k]) if k in painted else colours[k] for k in classes]
    levels = [min(greys.get(k, -1), 255) for k in classes]  # white in 16 bits is white in 8
    # Where the values are the indices, a mask holds them already, and colours make them visible.
    if levels == list(classes) or min(levels) < 0 or len(set(levels)) < len(levels):
        return colours
    return [(level,) * 3 for level in levels]
