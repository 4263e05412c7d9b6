"""Makes other people's segmentation models take any size and return one tensor of logits."""

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from unpoolx.checks import check_count
from unpoolx.errors import UserError
from unpoolx.models.modes import evaluating
from unpoolx.models.sizing import pad_to_multiple

MULTIPLES = (1, 2, 4, 8, 16, 32, 64, 128, 14)  # the last is DINOv2's patch
PROBE_SIDE = 128  # at least, as deep models have a smallest size too

Adapter = dict[str, int]  # {"size_multiple": N}


def heads(output: object) -> dict[str, Tensor]:
    """A model's logits as "out" and, if it has torchvision's auxiliary head, that's as "aux"."""
    given: Mapping[str, Any] = output if isinstance(output, Mapping) else {"out": output}
    found = {key: given[key] for key in ("out", "aux") if isinstance(given.get(key), Tensor)}
    if "out" not in found:
        kind = f"a dict of {list(given)}" if given is output else f"a {type(output).__name__}"
        raise UserError(
            f'The model must return {{"out": logits}} or one tensor of logits, not {kind}.'
        )
    return found


def adapt(model: nn.Module, size_multiple: int) -> None:
    """Replace `forward` on this instance, which changes neither its class nor a state-dict key."""
    check_count("size_multiple", size_multiple, max(MULTIPLES))
    vars(model)["forward"] = functools.partial(_forward, model, model.forward, size_multiple)


def _forward(model: nn.Module, forward: Callable[..., Any], multiple: int, image: Tensor) -> Any:
    if multiple == 1:
        found = heads(forward(image))
    else:
        height, width = image.shape[-2:]
        padded = heads(forward(pad_to_multiple(image, multiple)))
        found = {key: logits[..., :height, :width] for key, logits in padded.items()}
    return found if model.training and "aux" in found else found["out"]


@torch.no_grad()
def needed_adapter(model: nn.Module, bands: int) -> Adapter | None:
    """Found by trial. None for a model that takes any size and returns a tensor."""
    with evaluating(model):
        for multiple in MULTIPLES:
            # Neighbouring odd numbers share no factor, so these sides share only `multiple`.
            odd = max(PROBE_SIDE // multiple | 1, 3)
            image = torch.rand(2, bands, odd * multiple, (odd + 2) * multiple)
            with suppress(Exception):  # of any kind: the code is a stranger's
                output = model(image)
                if heads(output)["out"].shape[-2:] == image.shape[-2:]:
                    is_plain = multiple == 1 and isinstance(output, Tensor)
                    return None if is_plain else {"size_multiple": multiple}
    return {"size_multiple": 1}  # it may yet take the sizes of the data, on the run's device
