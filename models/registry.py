"""Finds models by name, and remembers how each was made so that a checkpoint can remake it."""

import functools
import os
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, cast

from torch import nn

from unpoolx import registry
from unpoolx.errors import UserError
from unpoolx.fusion.autocast import autocast_is_slower, without_autocast
from unpoolx.models.adapter import Adapter, adapt
from unpoolx.models.decoders import Decoder
from unpoolx.models.normalise import BandStatistics, count_bands, normalise_input
from unpoolx.models.pretrained import VGGWeights


class Model(nn.Module):
    """A network of the zoo. `create` fills in its name and its plain arguments."""

    task: ClassVar[str] = "segmentation"
    name: str
    arguments: dict[str, Any]
    class_names: list[str]  # of a loaded model
    resolved_arguments: Mapping[str, Any] = {}  # what the builder chose for those left open
    for_vgg: ClassVar[Mapping[str, Any]] = {}  # the arguments that `pretrained` needs
    has_foreign_layers: ClassVar[bool] = False  # another library's, to be tried like a user's

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        # A CPU emulates a half type that it lacks, which makes a plain layer ten times as slow.
        if inputs and autocast_is_slower(inputs[0]):
            return without_autocast(functools.partial(super().__call__, **named), *inputs)
        return super().__call__(*inputs, **named)


register = functools.partial(registry.register, "model")


def names() -> list[str]:
    """The names that `create` accepts."""
    return registry.names("model")


def create(
    name: str,
    *,
    pretrained: str | os.PathLike[str] | Literal[False] | None = None,
    band_statistics: BandStatistics | None = None,
    forward_adapter: Adapter | None = None,
    **arguments: Any,
) -> Model:
    """Build a freshly initialised model. Arguments left out take the paper's values.

    `pretrained` starts a VGG-16 encoder from torchvision weights, by name, or from a file. It is
    not among the model's `arguments`, which record only the preprocessing that it calls for, so
    `create(model.name, **model.arguments)` reads nothing.

    With `band_statistics`, the model takes images of those bands and normalises them itself.
    `forward_adapter` is what training found that a user's model needs; see `adapter.py`.
    """
    weights, taken = None, registry.keywords("model", name)
    if "pretrained" in taken:  # the model loads its own weights
        arguments |= {} if pretrained is None else {"pretrained": pretrained}
    elif pretrained is not None and pretrained is not False:
        if not _has_vgg_encoder(name):
            able = ", ".join(filter(_has_vgg_encoder, names()))
            raise UserError(f"{name} has no VGG-16 encoder to load. pretrained is for: {able}.")
        weights = VGGWeights.find(pretrained)
        arguments["preprocessing"] = arguments.get("preprocessing") or weights.preprocessing
        for key, needed in getattr(registry.lookup("model", name), "for_vgg", {}).items():
            if arguments.get(key) not in (None, needed):
                raise UserError(f"pretrained needs {key}={needed}, not {arguments[key]}.")
            arguments[key] = needed
    if band_statistics is not None:
        arguments |= _band_arguments(name, taken, count_bands(band_statistics))
    # A checkpoint must not depend on a later version's defaults.
    arguments = registry.plain_defaults(taken) | registry.bind("model", name, arguments)
    model = registry.lookup("model", name)(**arguments)
    if not isinstance(model, nn.Module):
        raise UserError(f"The model {name} must be an nn.Module, not a {type(model).__name__}.")
    if band_statistics is not None:
        normalise_input(model, band_statistics, arguments.get("in_channels", 3))
        arguments["band_statistics"] = band_statistics
    facts = {"name": name, "arguments": arguments | getattr(model, "resolved_arguments", {})}
    vars(model).update(facts, task=getattr(model, "task", Model.task))  # any nn.Module will do
    model = cast(Model, model)
    add_adapter(model, forward_adapter)
    if weights is not None:
        weights.load_into(model)
    return model


def add_adapter(model: Model, adapter: Adapter | None) -> None:
    """It goes into the model's arguments, and so into its checkpoints."""
    if adapter is not None:
        adapt(model, **adapter)
        model.arguments["forward_adapter"] = adapter


def has_users_parts(model: Model) -> bool:
    decoders = [type(each) for each in model.modules() if isinstance(each, Decoder)]
    is_ours = all(map(registry.is_built_in, [registry.lookup("model", model.name), *decoders]))
    return not is_ours or model.has_foreign_layers


def _band_arguments(name: str, taken: Mapping[str, Any], bands: int) -> dict[str, int]:
    if "in_channels" not in taken and bands in (1, 3):
        return {}  # a model for RGB is given grey three times
    if "in_channels" not in taken and "**" not in taken:
        raise UserError(
            f"The images have {bands} bands, and {name} takes only three. Give it an argument "
            "in_channels for its first layer."
        )
    return {"in_channels": bands}


def _has_vgg_encoder(name: str) -> bool:
    return "preprocessing" in registry.keywords("model", name)
