"""An encoder from timm (huggingface/pytorch-image-models), with the weights that were asked for."""

import difflib
import os
from pathlib import Path
from typing import Any

import torch
from torch import nn

from unpoolx.errors import UserError, import_extra

Pretrained = bool | str | os.PathLike[str] | None


def timm_encoder(name: str, pretrained: Pretrained, in_channels: int) -> Any:
    """timm's `features_only` network. Without `pretrained`, it reads neither a file nor the hub."""
    timm = import_extra("timm", "timm", "model=encoder_decoder")
    _require_known(timm, name)

    def create(**weights: Any) -> nn.Module:
        return timm.create_model(name, features_only=True, in_chans=in_channels, **weights)

    try:
        with torch.random.fork_rng(devices=[], enabled=bool(pretrained)):
            untrained = create()
    except Exception as error:  # each family of networks refuses in its own way
        raise UserError(f"timm gives no feature maps of {name}: {error}") from error
    if not pretrained:
        return untrained

    file = None if pretrained is True else Path(pretrained).expanduser()
    if file and not file.is_file():
        raise UserError(f"model.pretrained is true, false or a file, and there is no file {file}.")
    try:
        encoder = create(pretrained=True, pretrained_cfg_overlay=file and {"file": str(file)})
    except Exception as error:  # the hub, the unpickler and the shapes each have their own
        raise UserError(
            f"Could not load {file or 'the weights'} for {name}: {error!s:.300}\nGive "
            "model.pretrained=FILE its model.safetensors, from https://huggingface.co/timm. To "
            "train from random weights, set model.pretrained=false."
        ) from error
    # timm passes over the layers that a file lacks. Those still have the same random numbers.
    for key, weight in encoder.named_parameters():
        if weight.dim() > 1 and weight.any() and torch.equal(weight, untrained.get_parameter(key)):
            raise UserError(f"{file or 'The download'} has no weights for {key} of {name}.")
    return encoder


def _require_known(timm: Any, name: object) -> None:
    """A name such as hf-hub:... is not, as a checkpoint with it would reach the network."""
    known = {*timm.list_models(), *timm.list_models(include_tags=True)}
    if not isinstance(name, str) or name not in known:
        nearest = ", ".join(difflib.get_close_matches(str(name), known, n=5, cutoff=0))
        raise UserError(f"timm has no encoder '{name}'. The nearest names are: {nearest}.")
