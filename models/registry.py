"""Finds models by name, and remembers how each was made so that a checkpoint can remake it."""

import functools
import inspect
import os
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from torch import nn

from unpoolx import registry
from unpoolx.checks import check_keywords
from unpoolx.errors import UserError
from unpoolx.models.pretrained import VGGWeights


class Model(nn.Module):
    """A network of the zoo. `create` fills in its name and its plain arguments."""

    task: ClassVar[str] = "segmentation"
    name: str
    arguments: dict[str, Any]
    decided: Mapping[str, Any] = {}  # the values that the builder chose for arguments left open


register = functools.partial(registry.register, "model")


def names() -> list[str]:
    """The names that `create` accepts."""
    return registry.names("model")


def create(
    name: str,
    *,
    pretrained: str | os.PathLike[str] | Literal[False] | None = None,
    **arguments: Any,
) -> Model:
    """Build a freshly initialised model. Arguments left out take the paper's values.

    `pretrained` starts a VGG-16 encoder from torchvision weights, by name, or from a file. It is
    not among the model's `arguments`, which record only the preprocessing that it calls for, so
    `create(model.name, **model.arguments)` reads nothing.
    """
    builder = registry.lookup("model", name)
    check_keywords(f"{name} argument", arguments, builder)
    weights = None
    if pretrained is not None and pretrained is not False:
        if not _has_vgg_encoder(name):
            able = ", ".join(filter(_has_vgg_encoder, names()))
            raise UserError(f"{name} has no VGG-16 encoder to load. pretrained is for: {able}.")
        weights = VGGWeights.find(pretrained)
        arguments["preprocessing"] = arguments.get("preprocessing") or weights.preprocessing
    bound = inspect.signature(builder).bind(**arguments)
    bound.apply_defaults()  # a checkpoint must not depend on a later version's defaults
    model = builder(**bound.arguments)
    model.name, model.arguments = name, {**bound.arguments, **model.decided}
    if weights is not None:
        weights.load_into(model)
    return model


def _has_vgg_encoder(name: str) -> bool:
    return "preprocessing" in inspect.signature(registry.lookup("model", name)).parameters
