"""First layers that turn RGB in [0, 1] into what a paper's network was given."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from unpoolx.checks import check_bands, check_choice
from unpoolx.models.inputs import model_input


class Convention(NamedTuple):
    """(image - mean) / std, with the colours reversed first if `bgr`."""

    bgr: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]


Normalisation = Mapping[str, Sequence[float]]  # the "mean" and "std" of red, green and blue

_BYTES = (1 / 255,) * 3
CONVENTIONS = {
    "bgr": Convention(True, (0, 0, 0), _BYTES),
    "bgr_centred": Convention(True, (104.008 / 255, 116.669 / 255, 122.675 / 255), _BYTES),
    "rgb_centred": Convention(False, (0.48235, 0.45882, 0.40784), _BYTES),
    "imagenet": Convention(False, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}


class Preprocess(nn.Module):
    """One of the `CONVENTIONS` by name, or a `Normalisation`. It is among a model's arguments.

    Bands other than three each get the average of the colours' mean and std.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, name: str | Normalisation, in_channels: int = 3) -> None:
        super().__init__()
        check_bands(in_channels)
        self.name = name
        self.bgr, means, stds = _convention(name)
        if in_channels != 3:
            means, stds = ((sum(each) / 3,) * in_channels for each in (means, stds))
        scale = [1 / std for std in stds]
        shift = [-mean / std for mean, std in zip(means, stds, strict=True)]
        self.register_buffer("scale", torch.tensor(scale).view(-1, 1, 1), persistent=False)
        self.register_buffer("shift", torch.tensor(shift).view(-1, 1, 1), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        image = model_input(image)
        return (image.flip(1) if self.bgr else image) * self.scale + self.shift

    def extra_repr(self) -> str:
        return str(self.name)


def _convention(name: str | Normalisation) -> Convention:
    if isinstance(name, Mapping) and name.keys() == {"mean", "std"}:
        return Convention(False, tuple(name["mean"]), tuple(name["std"]))
    check_choice("preprocessing", name, CONVENTIONS)
    return CONVENTIONS[str(name)]


class ColourResponseNorm(nn.Module):
    """Cross-channel local response normalisation of an image: size 5, alpha 1e-4, beta 0.75.

    A window of five covers all three colours wherever it stands, so one sum serves them all.
    Other bands count as three colours would.
    """

    def forward(self, image: Tensor) -> Tensor:
        # The factor goes in before the sum, which would overflow float16 for a bright pixel.
        energy = (image * (1e-4 / 5 * (3 / image.shape[1])) ** 0.5).square().sum(1, keepdim=True)
        return image * (1 + energy) ** -0.75
