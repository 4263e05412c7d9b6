"""No held-out score includes an image that the weights were trained on.

Weights carry their history: each data set that they have learnt from, in their own run and in
those before it (a first stage, `init=`). Whatever scores a split first calls `leave_out_trained`.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

from unpoolx import data
from unpoolx.data.fingerprints import Fingerprint, KnownImages, as_text, from_text
from unpoolx.data.roots import is_location
from unpoolx.data.source import Source
from unpoolx.errors import UserError
from unpoolx.messages import log

TRAINED_ON = "trained_on"  # a checkpoint's key, and the attribute of a model

# Each set's `name` and the fingerprints of its training `images`; or, where those are not kept,
# the `arguments` that give that training split.
History = list[dict[str, Any]]


def history_of(model: nn.Module) -> History:
    """With that of any loaded model that is a part of it."""
    entries = [entry for part in model.modules() for entry in vars(part).get(TRAINED_ON, ())]
    return [entry for k, entry in enumerate(entries) if entry not in entries[:k]]


def stored_history(checkpoint: dict[str, Any]) -> History:
    """A checkpoint without the key knows only its own run's data."""
    if TRAINED_ON in checkpoint:
        return list(checkpoint[TRAINED_ON])
    name, arguments = checkpoint["data"]["name"], checkpoint["data"]["arguments"]
    if name == "folder" and "run" in arguments:
        return [{"name": name, "images": arguments["run"]["train"]}]
    return [{"name": name, "arguments": _without_locations(arguments)}]


def with_training_on(source: Source, history: History) -> History:
    entry: dict[str, Any] = {"name": source.name}
    if source.keeps_fingerprints and source.is_open("train"):  # not so for imported weights
        known = {image for each in history for image in from_text(each.get("images", ""))}
        entry["images"] = as_text(
            each for each in source.fingerprints("train") if each not in known
        )
        if not entry["images"]:
            return history
    else:
        entry["arguments"] = _without_locations(source.arguments)
    return history if entry in history else [*history, entry]


def leave_out_trained(source: Source, split: str, history: History) -> bool:
    """From now on the split lacks the images of `history`. Stops if it cannot do without them.

    Returns whether the split is held out at all.
    """
    source.split(split)  # if it is missing, that is the thing to say
    if split == "train":
        return False
    trained = KnownImages(training_images(source, history))
    images = source.fingerprints(split) if trained.pixels else []
    found = {k for k, image in enumerate(images) if image in trained}
    if found <= source.left_out(split):
        return True
    if len(found) == len(images) and _holds_nothing_out(source, split):
        return False
    source.leave_out(split, found)
    log.info(
        f"Left out of {split}, since the weights are trained on them: "
        f"{len(source.left_out(split)):,} of its {len(images):,} images."
    )
    return True


def leave_out_own_training(source: Source, split: str) -> bool:
    """For weights that are, or will be, trained on this source."""
    source.split("train")
    return leave_out_trained(source, split, with_training_on(source, []))


def _holds_nothing_out(source: Source, split: str) -> bool:
    """A user's own code may return training images for every split, to see that a model fits."""
    return (
        source.name != "folder"
        and "train" in source.splits
        and set(source.fingerprints(split)) <= set(source.fingerprints("train"))
    )


def training_images(source: Source, history: Iterable[dict[str, Any]]) -> Iterator[Fingerprint]:
    """Those that may be in a held-out split of `source`."""
    for entry in history:
        if "images" in entry:
            yield from from_text(entry["images"])
        elif entry["name"] == source.name:
            yield from _split_otherwise(source, entry["arguments"])


def _split_otherwise(source: Source, arguments: dict[str, Any]) -> list[Fingerprint]:
    """Other keys, such as another fold, may hold out what these arguments train on."""
    if arguments == _without_locations(source.arguments):
        return []
    locations = {key: value for key, value in source.arguments.items() if is_location(key)}
    try:
        return data.create(source.name, **arguments | locations).fingerprints("train")
    except UserError as error:
        raise UserError(
            f"The weights were trained on {source.name} with other data keys, so their training "
            f"images must be read, to keep them out of the scores. {error}"
        ) from error


def _without_locations(arguments: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in arguments.items() if not is_location(key)}
