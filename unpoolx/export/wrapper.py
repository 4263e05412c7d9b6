"""What an exported model takes and gives, whatever its file format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unpoolx.data.formats.bands import RGB, Bands, as_floats, full_scale
from unpoolx.errors import UserError
from unpoolx.export.resizing import resized
from unpoolx.models.generator import TRANSFORM
from unpoolx.models.normalise import black_and_white
from unpoolx.models.registry import Model
from unpoolx.ops.fused.setting import fusion
from unpoolx.tasks.tiles import FLIPS

Axes = tuple[int | str, ...]  # a name stands for a dynamic size
Runner = Callable[[Mapping[str, Tensor]], Tensor | Sequence[Tensor]]  # of an exported file

LEAST_PROBABILITY = 1e-30  # whose logarithm is finite


@dataclass(frozen=True)
class Shape:
    """The sizes that an export is fixed to. None leaves one dynamic."""

    batch: int | None = None
    size: tuple[int, int] | None = None


def as_tuple(outputs: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


class ExportWrapper(nn.Module):
    """`model` with named inputs and outputs.

    `end_to_end` makes a segmentation model take a file's own values and give class indices.
    As in `predict`, it sees each image at the size `seen`, and is averaged over `flips`.
    """

    def __init__(
        self,
        model: Model,
        shape: Shape,
        end_to_end: bool = False,
        bands: Bands | None = None,
        seen: Sequence[int] | None = None,
        flips: str = "none",
    ) -> None:
        super().__init__()
        if end_to_end and model.task != "segmentation":
            raise UserError(f"end_to_end is for segmentation, not {model.name}. Leave it out.")
        if flips != "none" and model.task != "segmentation":
            raise UserError(f"flips is for segmentation, not {model.name}. Leave it out.")
        if shape.size and model.task == "generation":
            raise UserError("The generator's size is set in training. Leave out size=.")
        self.model, self.shape, self.end_to_end = model, shape, end_to_end
        self.bands, self.flips = bands or RGB, flips
        self.seen = tuple(seen) if seen and tuple(seen) != shape.size else None
        self.channels = self.bands.channels
        if model.task != "segmentation":
            self.channels = model.arguments["channels"]
        self.scale = full_scale(self.bands.dtype)
        is_whole = end_to_end and self.scale > 1
        self.dtype: torch.dtype = getattr(torch, self.bands.dtype if is_whole else "float32")
        self.inputs, self.outputs = self._axes()
        self.eval()

    def _axes(self) -> tuple[dict[str, Axes], dict[str, Axes]]:
        batch, size = self.shape.batch or "batch", self.shape.size or ("height", "width")
        arguments = self.model.arguments
        channels = self.channels
        classes = arguments.get("num_classes", len(getattr(self.model, "class_names", ())))
        outputs: dict[str, Axes]
        if self.model.task == "generation":
            widths = {"identity": classes, "view": 2, "transform": len(TRANSFORM)}
            square = (arguments["size"],) * 2
            outputs = {"image": (batch, channels, *square), "mask": (batch, 1, *square)}
            return {name: (batch, width) for name, width in widths.items()}, outputs
        image = (batch, channels, *size)
        if self.model.task == "reconstruction":
            outputs = {"reconstruction": image} if arguments.get("reconstruct", True) else {}
            return {"image": image}, outputs | ({"logits": (batch, classes)} if classes else {})
        if self.end_to_end:
            return {"image": (batch, *size, channels)}, {"classes": (batch, *size)}
        return {"image": image}, {"logits": (batch, classes, *size)}

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        if self.model.task == "reconstruction":
            details = self.model(*inputs, details=True)
            outputs = tuple(getattr(details, name) for name in self.outputs)
            return outputs if len(outputs) > 1 else outputs[0]
        if self.end_to_end:
            return self._scores(inputs[0].permute(0, 3, 1, 2).float() / self.scale).argmax(1).byte()
        if self.model.task == "generation":
            return self.model(*inputs)
        scores = self._scores(*inputs)
        return scores if self.flips == "none" else scores.clamp(min=LEAST_PROBABILITY).log()

    def _scores(self, images: Tensor) -> Tensor:
        """Logits or, with flips, probabilities."""
        count, size = images.shape[0], images.shape[2:]
        if self.seen:
            has_gaps = bool(self.model.arguments.get("band_statistics"))
            images = resized(images, self.seen, self.bands.dtype == "uint8", has_gaps)
        if flips := FLIPS[self.flips]:
            # In one batch, so that the file holds the network once.
            each = self.model(torch.cat([images, *(_flipped(images, a) for a in flips)])).softmax(1)
            flipped = (
                _flipped(each.narrow(0, k * count, count), a) for k, a in enumerate(flips, 1)
            )
            scores = sum(flipped, each.narrow(0, 0, count)) / (len(flips) + 1)
        else:
            scores = self.model(images)
        return F.interpolate(scores, size, mode="bilinear") if self.seen else scores

    @torch.no_grad()
    @fusion(False)
    def takes(self, inputs: Iterable[Tensor]) -> bool:
        """Whether the model runs on inputs of this size. A user's may need a multiple of 32."""
        try:
            if not self.shape.size:
                self(*inputs)
        except (RuntimeError, ValueError, AssertionError, UserError):
            return False
        return True

    def from_images(self, images: Tensor) -> dict[str, Tensor]:
        """The inputs for a batch of images as `MaskedImages.image` gives them."""
        if not self.end_to_end:
            return {"image": as_floats(images)}
        if images.is_floating_point() and self.scale > 1:
            images = (images.nan_to_num().clamp(0, 1) * self.scale).round().to(self.dtype)
        return {"image": images.permute(0, 2, 3, 1).contiguous()}

    def describe_image(self) -> dict[str, object]:
        """What the file's `image` is, for its metadata."""
        return {
            "channels": self.channels,
            "dtype": str(self.dtype).removeprefix("torch."),
            "trained_dtype": self.bands.dtype,
            "divide_by": 1 if self.end_to_end else self.scale,
        }

    def example(self, batch: int, size: tuple[int, int], seed: int = 0) -> dict[str, Tensor]:
        """Generated inputs, of these sizes where they are dynamic."""
        batch, random = self.shape.batch or batch, torch.Generator().manual_seed(seed)
        if self.model.task != "generation":
            images = _patchwork((batch, self.channels, *(self.shape.size or size)), random)
            if statistics := self.model.arguments.get("band_statistics"):
                images = torch.lerp(*black_and_white(statistics), images / 255)
            return self.from_images(images)
        classes = self.model.arguments["num_classes"]
        chosen = torch.randint(classes, (batch,), generator=random)
        return {
            "identity": F.one_hot(chosen, classes).float(),
            "view": torch.rand(batch, 2, generator=random) * torch.tensor([360, 30]),
            "transform": 0.1 * torch.randn(batch, len(TRANSFORM), generator=random),
        }


def _patchwork(shape: tuple[int, ...], random: torch.Generator) -> Tensor:
    """Smooth, noisy images with one flat patch, in which all cells of a pooling window tie."""
    height, width = shape[2:]
    colours = torch.rand(*shape[:2], height // 16 + 2, width // 16 + 2, generator=random)
    smooth = F.interpolate(colours, (height, width), mode="bilinear")
    images = (224 * smooth + 32 * torch.rand(shape, generator=random)).byte()
    images[..., : height // 3, : width // 2] = 255
    return images


def _flipped(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x.flip` exports as a slice with a negative step, which OpenCV 4 misreads."""
    for axis in axes:
        x = x.index_select(axis, torch.arange(x.shape[axis] - 1, -1, -1))
    return x
