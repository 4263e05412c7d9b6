"""Semantic segmentation, a class for every pixel: its training samples and its loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unpoolx import registry
from unpoolx.checks import check_choice, check_count, check_number
from unpoolx.data.augment import Augmentation, resize
from unpoolx.data.census import census
from unpoolx.data.checked import check_split
from unpoolx.data.class_names import sided_classes
from unpoolx.data.formats.bands import as_floats, full_scale, is_rgb
from unpoolx.data.images import resized
from unpoolx.data.object_crops import KINDS, MIN_PIXELS, ObjectCrops
from unpoolx.data.source import VOID
from unpoolx.data.statistics import band_statistics
from unpoolx.data.windows import pad_to
from unpoolx.errors import UserError
from unpoolx.messages import log
from unpoolx.models.adapter import heads
from unpoolx.models.bounds import bounded, bounds_of
from unpoolx.models.modes import evaluating
from unpoolx.models.normalise import BandStatistics, black_and_white
from unpoolx.settings import parse
from unpoolx.tasks.class_weights import class_weights
from unpoolx.tasks.confusion import FOREGROUND_DICE, OVERALL
from unpoolx.tasks.erasure import erased_classes
from unpoolx.tasks.losses import Choice, Loss, loss_terms
from unpoolx.tasks.rehearsal import blaming, require_logits, some_sizes
from unpoolx.tasks.segmentation_scoring import SegmentationScoring
from unpoolx.tasks.task import Tensors

HEAD_WEIGHTS = {"out": 1, "aux": 0.5}  # as in torchvision's reference training
RECORDED_WITH_BLACK = ("camvid", "crackforest", "drosophila_vnc")  # each has images of one size


@dataclass(eq=False)
class Segmentation(SegmentationScoring):
    """The arguments are explained in ``configs/task/segmentation.yaml``."""

    class_weights: str | list[float] | None = None
    enet_constant: float = 1.02
    loss_mean: str = "pixels"
    augment: dict[str, Any] | None = None
    label_stride: int = 1
    crops: str | None = None
    crop_size: int = 250
    loss: Choice | list[Choice] = "cross_entropy"
    loss_weights: list[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("task.enet_constant", self.enet_constant, above=1)
        check_choice("task.loss_mean", self.loss_mean, ("pixels", "weights", "images"))
        check_count("task.label_stride", self.label_stride)
        check_count("task.crop_size", self.crop_size)
        if self.crops is not None:
            check_choice("task.crops", self.crops, KINDS)
        self.object_crops: ObjectCrops | None = None
        self.levels: tuple[Tensor, Tensor] | None = None
        self.augmentation = parse(Augmentation, "augment", self.augment or {})
        self.crops_at_random = self.augmentation.crop is not None
        self.weights = torch.ones(self.num_classes)
        self.terms = [Loss("cross_entropy", self.weights)]  # evaluation needs no user's loss

    def model_arguments(self) -> dict[str, Any]:
        bands = {"band_statistics": self._statistics} if self._statistics else {}
        return {"num_classes": self.num_classes} | bands

    def keep_model_arguments(self, arguments: dict[str, Any]) -> None:
        self._statistics = arguments.get("band_statistics")

    @cached_property
    def _statistics(self) -> BandStatistics | None:
        if (bands := self.source.bands) is None or is_rgb(bands):
            return None
        statistics = band_statistics(self.source.split("train"))
        if fills := sorted({fill for band in statistics["fills"] for fill in band}):
            listed = ", ".join(f"{fill * full_scale(bands.dtype):g}" for fill in fills)
            log.info(
                f"Fill values, far from the rest of their bands and left out of them: {listed}."
            )
        return statistics

    def prepare_training(self) -> None:
        if not registry.is_built_in(type(self.source)):
            for name in sorted({"train", "val"}.intersection(self.source.splits)):
                check_split(self.source, name)
        if self.monitor == FOREGROUND_DICE and self.source.background_class is None:
            raise UserError(
                f"task.monitor={FOREGROUND_DICE} needs a class that is called background. Name "
                "one so, or use task.monitor=mean_dice."
            )
        if self.monitor not in OVERALL:  # not sooner: eval's data may spell the class otherwise
            self._check_monitored_class(self.monitor.partition("/")[2])
        split = self.source.split("train")
        if not self._scored:
            raise UserError(
                "Every pixel of the training masks is void, so there is nothing to learn."
            )
        val = self.source.split("val")
        if all((val.mask(index) == VOID).all() for index in range(len(val))):
            raise UserError(
                "Every pixel of the validation masks is void, so no score could choose best.pt."
            )
        if self.augmentation.padding == "auto" and self._pads_as_recorded():
            self.augmentation.padding = "black"
        sided = sided_classes(self.source.class_names)
        if sided and (self.augmentation.flip or self.augmentation.vertical_flip):
            self.augmentation.flip = self.augmentation.vertical_flip = False
            log.info(f"No image is flipped, as that would confuse the classes {', '.join(sided)}.")
        self.weights = class_weights(
            self.class_weights, split, self.num_classes, self.enet_constant
        )
        self.terms = loss_terms(self.loss, self.loss_weights, self.weights)
        if self._statistics:
            self.levels = black_and_white(self._statistics)
            self.bounds = bounds_of(self._statistics)
        if self.crops is not None:
            names = [name.strip("_").lower() for name in self.source.class_names]
            background = names.index("background") if "background" in names else None
            self.object_crops = ObjectCrops(
                split, self.crops, self.crop_size, background, self.augmentation.padding
            )

    def _pads_as_recorded(self) -> bool:
        """The zoo's results were trained with black, which only lines the rim of some crops."""
        if self.source.name not in RECORDED_WITH_BLACK or not (crop := self.augmentation.crop):
            return False
        height, width = self.size or self.source.split("train").mask(0).shape
        return crop[0] <= height and crop[1] <= width

    @cached_property
    def _scored(self) -> Sequence[int]:
        """The training images whose masks are not all void."""
        split = self.source.split("train")
        if self.source.generated:  # all are, and there may be millions
            return range(len(split))
        return census(split, self.num_classes).pixels.any(1).nonzero()[:, 0].tolist()

    def check_targets(self) -> None:
        if self.flips != "none" and (sided := sided_classes(self.source.class_names)):
            raise UserError(
                f"task.flips={self.flips} averages over mirror images, which would confuse the "
                f"classes {', '.join(sided)}. Set task.flips=none."
            )
        keys = {
            "task.size": self.size,
            "augment.scale": self.augmentation.scale,
            "task.label_stride": self.label_stride > 1 and self.label_stride,
        }
        cause = " with ".join(f"{key}={value}" for key, value in keys.items() if value)
        if not cause and self.object_crops is None:
            return
        split = self.source.split("train")
        shown = (census(split, self.num_classes).pixels > 0) & (self.weights > 0)
        if self.object_crops is None:
            erased = erased_classes(split, shown, self.size, self.augmentation, self.label_stride)
            fix = "Keep more of the masks' resolution (augment.crop=[H,W] saves memory instead)"
        else:
            erased = [
                k for k, has in enumerate(shown.any(0)) if has and not self.object_crops.keeps(k)
            ]
            cause = f"task.crops=objects, which skips regions under {MIN_PIXELS} pixels,"
            fix = "Train on whole images with task.crops=null"
        if erased:
            names = ", ".join(self.source.class_names[label] for label in erased)
            raise UserError(
                f"{cause} leaves no pixel of {names} in any training target, so the model could "
                f"not learn to find it. {fix}, or give it 0 in a list of task.class_weights."
            )

    def _check_monitored_class(self, name: str) -> None:
        check_choice("class in task.monitor", name, self.source.class_names)
        label, split = list(self.source.class_names).index(name), self.source.split("val")
        if not any((split.mask(index) == label).any() for index in range(len(split))):
            raise UserError(
                f"No validation mask has the class {name}, so task.monitor={self.monitor} would "
                "stay 0 and keep the first checkpoint. Validate on images that have it, or use "
                "task.monitor=mean_dice."
            )

    @torch.no_grad()
    def rehearse(self, model: nn.Module, place: Callable[[Tensors], Tensors]) -> None:
        image = self.source.split("val").image(0)

        def forward(count: int, size: Sequence[int], use: str) -> Tensor:
            images = resized(image, size).repeat(count, 1, 1, 1)
            batch = place({"image": images, "mask": images.new_empty(count, *size)})
            with blaming(images, use):
                if size[0] * size[1] > self.tiling.size**2:
                    return self.predict(model, batch)[0]
                return self._logits(model, batch)["out"]

        trained = [self.augmentation.crop or size for size in self._training_sizes()]
        validated = [self.size] if self.size else self._sizes("val")
        with evaluating(model):
            for use, sizes in {"validation": validated, "training": trained}.items():
                for size in some_sizes(sizes):
                    forward(1, size, use)
            tile = [min(side, self.tiling.size) for side in some_sizes(trained)[0]]
            require_logits(model, lambda: forward(2, tile, "training"))

    def _sizes(self, split: str) -> list[list[int]]:
        return census(self.source.split(split), self.num_classes).sizes.unique(dim=0).tolist()

    def _training_sizes(self) -> list[list[int]]:
        """Those that images have before a random crop."""
        one = self.size if self.object_crops is None else [self.crop_size] * 2
        sizes = [one] if one else self._sizes("train")
        return [zoomed for size in sizes for zoomed in self.augmentation.zoomed_sizes(size)]

    def training_size(self) -> int:
        return len(self._scored if self.object_crops is None else self.object_crops)

    def training_sample(self, index: int, step: int) -> Tensors:
        if self.object_crops is not None:
            image, mask = self.object_crops[index]
        else:
            split, index = self.source.split("train"), self._scored[index]
            image, mask = split.image(index), split.mask(index)
            if self.size is not None:
                image, mask = resize(image, mask, self.size)
            elif image.shape[1:] != mask.shape:  # a crop would pair the wrong pixels
                raise UserError(
                    "The training image {} is {}x{}, but its mask is {}x{}. Give them one size, or "
                    "set task.size.".format(split.image_name(index), *image.shape[1:], *mask.shape)
                )
        image, mask = self.augmentation(bounded(image, self.bounds), mask, self.levels)
        return {"image": image, "mask": mask}

    def collate(self, samples: list[Tensors]) -> Tensors:
        sizes = {sample["mask"].shape for sample in samples}
        if len(sizes) > 1:  # only in training: evaluation batches hold one size
            size, padding = list(map(max, zip(*sizes, strict=True))), self.augmentation.padding
            padded = (pad_to(each["image"], each["mask"], size, padding) for each in samples)
            samples = [{"image": image, "mask": mask} for image, mask in padded]
        return super().collate(samples)

    def _thinned(self, maps: Tensor) -> Tensor:
        """The pixels that the loss is taken at."""
        stride = self.label_stride
        return maps if stride == 1 else maps[..., ::stride, ::stride]

    def _count(self, mask: Tensor) -> Tensor:
        """The share of these masks in what the loss is averaged over, on their device."""
        if self.loss_mean == "images":
            return _scored_images(mask)
        if self.loss_mean == "pixels":
            return (mask != VOID).sum()
        if not mask.is_cpu:  # bincount would wait for the device
            weights = F.pad(self.weights, (0, VOID + 1 - self.num_classes))
            return weights.to(mask.device, non_blocking=True)[mask].sum()
        pixels = torch.bincount(mask.flatten(), minlength=VOID)[: self.num_classes]
        return (pixels.double() * self.weights).sum()

    def counts(self, batch: Tensors) -> dict[str, float]:
        mask = self._thinned(batch["mask"])
        count = cast(float, self._count(mask).tolist())
        return {
            term.name: int(_scored_images(mask)) if term.sums_images else count
            for term in self.terms
        }

    def losses(self, model: nn.Module, batch: Tensors) -> Tensors:
        outputs = self._logits(model, batch)
        mask = self._thinned(batch["mask"]).long()
        losses: Tensors = {}
        for head, output in outputs.items():
            logits = self._thinned(output)
            for term in self.terms:
                loss = HEAD_WEIGHTS[head] * term.weight * term(logits, mask, self._count)
                losses[term.name] = losses[term.name] + loss if term.name in losses else loss
        return losses

    def _logits(self, model: nn.Module, batch: Tensors) -> Tensors:
        """Those of each of the model's heads."""
        outputs, mask = heads(model(as_floats(batch["image"]))), batch["mask"]
        wanted = [len(mask), self.num_classes, *mask.shape[1:]]
        for logits in outputs.values():
            if list(logits.shape) != wanted:
                raise UserError(
                    f"The model must return logits of shape {wanted}, with a plane of the image's "
                    f"size for each of its num_classes, not {list(logits.shape)}."
                )
        return outputs


def _scored_images(masks: Tensor) -> Tensor:
    return (masks != VOID).flatten(1).any(1).sum()


TASK = Segmentation
