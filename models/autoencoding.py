"""What the autoencoders have in common."""

from typing import NamedTuple

from torch import Tensor


class Autoencoded(NamedTuple):
    """All that an autoencoder's losses need, from ``model(image, details=True)``."""

    reconstruction: Tensor | None
    logits: Tensor | None = None
    # Each map that enters an encoder stage, but for the image, beside the decoder's estimate of it.
    intermediate: tuple[tuple[Tensor, Tensor], ...] = ()
    top: tuple[Tensor, Tensor] | None = None  # likewise the top map, if it is decoded from labels
