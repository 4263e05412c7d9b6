"""Starting a model from another's weights."""

from torch import Tensor

from unpoolx.checkpoints.checkpoint import Checkpoint, inherit
from unpoolx.checkpoints.held_out import history_of, leave_out_trained
from unpoolx.data.source import Source
from unpoolx.engine.class_layers import matched_by_name
from unpoolx.errors import UserError
from unpoolx.models.normalise import adapted_filters, reverses_bands
from unpoolx.models.registry import Model

MAX_NAMED_LAYERS = 8


def start_from(model: Model, checkpoint: Checkpoint, source: Source | None = None) -> str:
    """Copy every layer that `checkpoint` has in the same shape, and say which start afresh.

    `source` is what the model is to be trained on: its classes get the weights of their namesakes.
    """
    adapted = _adapted_first_layer(model, checkpoint)
    own, saved = model.state_dict(), checkpoint["weights"] | adapted
    note = "".join(f" {_layer(key)} was adapted to the images' bands." for key in adapted)
    if source is not None:
        known = checkpoint["data"].get("class_names", ())
        matched, about_classes = matched_by_name(model, saved, list(source.class_names), known)
        saved, note = saved | matched, f"{note} {about_classes}".rstrip()
    misfits = [key for key in own if key not in saved or saved[key].shape != own[key].shape]
    fresh = list(dict.fromkeys(map(_layer, misfits)))
    kept = {key: saved[key] for key in own if _layer(key) not in fresh}
    if not any(tensor.ndim > 1 for tensor in kept.values()):
        theirs = checkpoint["model"]
        raise UserError(
            f"No layer of the checkpoint fits this {model.name}. It holds {theirs['name']} with "
            f"{theirs['arguments']}; choose that model and width."
        )
    model.load_state_dict(kept, strict=False)
    inherit(model, checkpoint)
    if source is not None:  # now, and not at the first validation
        leave_out_trained(source, "val", history_of(model))
    if not fresh:
        return f"All layers were loaded.{note}"
    named = ", ".join(fresh[:MAX_NAMED_LAYERS])
    more = len(fresh) - MAX_NAMED_LAYERS
    return (
        f"Replaced, as new or of another shape: {named}{f' and {more} more' if more > 0 else ''}."
        f"{note}"
    )


def _adapted_first_layer(model: Model, checkpoint: Checkpoint) -> dict[str, Tensor]:
    """The checkpoint's first filters, if they differ from the model's only in the bands."""
    ours = model.arguments.get("in_channels", 3)
    theirs = checkpoint["model"]["arguments"].get("in_channels", 3)
    for key, weight in model.state_dict().items():
        if ours != theirs and weight.ndim == 4 and weight.shape[1] == ours:
            saved = checkpoint["weights"].get(key)
            if saved is not None and saved.shape == (len(weight), theirs, *weight.shape[2:]):
                return {key: adapted_filters(saved.to(weight), ours, reverses_bands(model))}
    return {}


def _layer(key: str) -> str:
    return key.rpartition(".")[0]
