"""What a model does with its inputs before its first layer, also when torch.fx traces it."""

import torch
from torch import Tensor, fx, nn

from unpoolx.errors import UserError
from unpoolx.models.bounds import bounded

MEAN, STD = 0.5, 0.25  # of a normalised band
LUMA = (0.299, 0.587, 0.114)  # ITU-R 601


def model_input(images: Tensor) -> Tensor:
    """The checked batch, for the start of a model's `forward`."""
    if isinstance(images, fx.Proxy) and images.node.op == "placeholder":
        # torch.fx skips the hooks of the model that it traces, and one of them normalises.
        images = normalised(images.tracer.root, images)
    return _checked(images)


def normalised(model: nn.Module, images: Tensor) -> Tensor:
    """A batch as `model.forward` gets it. NaN stands for no data, and becomes the band's mean."""
    if not hasattr(model, "band_mean"):
        return images
    bounds = getattr(model, "band_bounds", None)  # which an earlier release's pickle lacks
    return _normalised(images, model.get_buffer("band_mean"), model.get_buffer("band_std"), bounds)


@fx.wrap
def _checked(images: Tensor) -> Tensor:
    """Scaling would promote bytes, and without a batch axis rows would pass for colours."""
    if not images.is_floating_point():
        raise UserError(
            f"The model takes float RGB in [0, 1], not {images.dtype}. Divide bytes by 255."
        )
    if images.dim() != 4:
        raise UserError(
            f"The model takes a batch, N x 3 x H x W, not the shape {tuple(images.shape)}. "
            "For one image, pass image[None]."
        )
    return images


@fx.wrap
def _normalised(images: Tensor, mean: Tensor, std: Tensor, bounds: Tensor | None) -> Tensor:
    _checked(images)
    if bounds is not None and images.shape[1] == bounds.shape[1]:
        images = bounded(images, bounds)
    if (images.shape[1], len(mean)) == (3, 1):
        red, green, blue = images.split(1, dim=1)
        images = LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
    if images.shape[1] != len(mean) and (images.shape[1], len(mean)) != (1, 3):
        raise UserError(
            f"The model was trained on images of {len(mean)} bands, so it takes N x {len(mean)} x "
            f"H x W, not the shape {tuple(images.shape)}."
        )
    # The mean goes first: added to a scaled image, it would be quantised to int8 with it.
    deviation = (images - mean) * (STD / std)
    return torch.where(deviation.isnan(), 0, deviation) + MEAN


def wants_details(details: bool) -> bool:
    """`details`, except that a trace by torch.fx leaves them out unless told to, and says so."""
    if not isinstance(details, fx.Proxy):
        return details
    _refuse_details(details)
    return False


@fx.wrap
def _refuse_details(details: bool) -> None:
    if details:
        raise UserError('This trace has no details. Trace with concrete_args={"details": True}.')
