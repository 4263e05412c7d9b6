"""Draw an object and its mask from its class, a view and a transformation."""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unpoolx.checks import check_amount, check_choice, check_flag
from unpoolx.data.views import ViewSource
from unpoolx.data.warp import apply_transform, draw_transform
from unpoolx.errors import UserError
from unpoolx.models.generator import TRANSFORM, Generated
from unpoolx.subnormals import flushing_subnormals
from unpoolx.tasks.regression import SHOWN, sheet, squared_errors
from unpoolx.tasks.task import Scores, Task, Tensors

OBJECTS_SHOWN = 6
SWEEP = 7  # images in a row that goes from one thing to another


class Generation(Task):
    """Each loss is summed over an image, as the authors': half the squared error, or the NLL.

    `ranges` gives the largest value of each part of the transformation. They are multiplied by
    `augment`, and grow as tanh(`ramp` x step) unless `ramp` is None. Each part is drawn with
    `probability`, and is otherwise zero.
    """

    monitor = "mse"
    higher_is_better = False
    source: ViewSource

    def __init__(
        self,
        source: ViewSource,
        image_weight: float = 10.0,
        mask_weight: float = 1.0,
        ranges: Mapping[str, float] | None = None,
        augment: float = 1.0,
        ramp: float | None = None,
        keep_inside: bool = False,
        probability: float = 1.0,
    ) -> None:
        super().__init__(source)
        check_amount("task.image_weight", image_weight)
        check_amount("task.mask_weight", mask_weight)
        check_amount("task.augment", augment, 2)
        check_amount("task.ramp", 0 if ramp is None else ramp)
        check_flag("task.keep_inside", keep_inside)
        check_amount("task.probability", probability, 1)
        ranges = {} if ranges is None else ranges
        if not isinstance(ranges, Mapping):
            raise UserError(
                f"task.ranges must map names to ranges, as {{zoom: 0.3}}, not {ranges}."
            )
        for name, limit in ranges.items():
            check_choice("transformation", name, TRANSFORM)
            check_amount(f"task.ranges.{name}", limit, 4)
        self.image_weight, self.mask_weight = image_weight, mask_weight
        self.ranges = [augment * ranges.get(name, 0.0) for name in TRANSFORM]
        self.ramp, self.keep_inside, self.probability = ramp, keep_inside, probability

    def model_arguments(self) -> dict[str, Any]:
        return {
            "num_classes": len(self.source.class_names),
            "channels": self.source.channels,
            "size": self.source.size,
        }

    def _sample(self, split: str, index: int, transform: Tensor) -> Tensors:
        views = self.source.split(split)
        planes = views.planes(index) / 255
        if transform.any():
            planes = apply_transform(planes, transform)
        return {
            "label": torch.tensor(views.labels[index]),
            "view": torch.tensor(views.angles[index], dtype=torch.float32),
            "transform": transform,
            "image": planes[:-1],
            "mask": planes[-1:],
        }

    def training_sample(self, index: int, step: int) -> Tensors:
        growth = 1 if self.ramp is None else math.tanh(self.ramp * step)
        ranges = growth * torch.tensor(self.ranges)
        if self.probability < 1:
            ranges *= torch.rand(len(ranges)) < self.probability
        return self._sample("train", index, draw_transform(ranges, self.keep_inside))

    def evaluation_sample(self, split: str, index: int) -> Tensors:
        view, seen = self.source.split(split).views[index], self.source.split("train")
        nearest = seen.image(seen.nearest(view.label, view.azimuth, view.elevation))
        return self._sample(split, index, torch.zeros(len(TRANSFORM))) | {"nearest": nearest / 255}

    def counts(self, batch: Tensors) -> dict[str, float]:
        return dict.fromkeys(("image", "mask"), len(batch["label"]))

    def losses(self, model: nn.Module, batch: Tensors) -> Tensors:
        output: Generated = model(batch["label"], batch["view"], batch["transform"], details=True)
        image = F.mse_loss(output.image.float(), batch["image"], reduction="sum") / 2
        if output.mask_logits is None:
            mask = F.mse_loss(output.mask.float(), batch["mask"], reduction="sum") / 2
        else:
            shares = torch.cat([1 - batch["mask"], batch["mask"]], 1)
            mask = F.cross_entropy(output.mask_logits.float(), shares, reduction="sum")
        return {"image": self.image_weight * image, "mask": self.mask_weight * mask}

    @flushing_subnormals()
    def metric_state(self, model: nn.Module, batch: Tensors) -> Tensors:
        image, mask = model(batch["label"], batch["view"])
        drawn, true = mask > 0.5, batch["mask"] > 0.5
        return {
            "images": batch["label"].new_tensor(len(image)),
            **self.summed({"mse": squared_errors(image, batch["image"])}),
            **self.summed({"grid_mse": grid_errors(image, batch["image"])}),
            "nearest_view_mse": squared_errors(batch["nearest"], batch["image"]).sum(),
            "mask_mse": squared_errors(mask, batch["mask"]).sum(),
            "intersection": (drawn & true).sum(),
            "union": (drawn | true).sum(),
        }

    def scores(self, tallies: Tensors) -> Scores:
        images = int(tallies["images"])
        errors = ("mse", "grid_mse", "nearest_view_mse", "mask_mse")
        return {name: float(tallies[name]) / images for name in errors} | {
            "mask_iou": int(tallies["intersection"]) / max(int(tallies["union"]), 1),
            "images": images,
        }

    def pictures(self, model: nn.Module, batch: Tensors) -> Tensors:
        shown = {key: values[:SHOWN] for key, values in batch.items()}
        image, mask = model(shown["label"], shown["view"])
        view, classes = shown["view"][0], len(self.source.class_names)
        objects = torch.linspace(0, classes - 1, min(classes, OBJECTS_SHOWN)).long().to(view.device)
        pictures = {
            "held_out": sheet([shown["image"], image, shown["nearest"], shown["mask"], mask]),
            "view_interpolation": sheet([turn(model, label, view) for label in objects]),
        }
        if classes > 1:
            identities = F.one_hot(objects, classes).float()
            pairs = zip(identities, identities.roll(-1, 0), strict=True)
            pictures["class_interpolation"] = sheet([morph(model, *pair, view) for pair in pairs])
        if any(self.ranges):
            limits = view.new_tensor(self.ranges).diag()
            rows = [vary(model, objects[0], view, limit) for limit in limits if limit.any()]
            pictures["transformations"] = sheet(rows)
        return pictures

    def references(self, batch: Tensors) -> Tensors:
        return {"truth": batch["image"]}

    def outputs(self, model: nn.Module, batch: Tensors) -> Tensor:
        return model(batch["label"], batch["view"])[0]


def grid_errors(image: Tensor, truth: Tensor) -> Tensor:
    """Each image's mean square of its checkerboard pattern, where `truth` has none."""

    def checkerboard(x: Tensor) -> Tensor:
        return x.float().diff(n=2, dim=2).diff(n=2, dim=3) / 16

    return (checkerboard(image) * (checkerboard(truth).abs() < 1 / 255)).square().flatten(1).mean(1)


def on_white(image: Tensor, mask: Tensor) -> Tensor:
    """As the paper shows them. On black, a dark object would not be seen."""
    return image.clamp(0, 1) + 1 - mask.clamp(0, 1)


def turn(model: nn.Module, label: Tensor, view: Tensor) -> Tensor:
    """One object all the way round, in equal steps from `view`."""
    views = view.repeat(SHOWN, 1)
    views[:, 0] += torch.arange(SHOWN, device=view.device) * (360 / SHOWN)
    return on_white(*model(label.expand(SHOWN), views))


def morph(model: nn.Module, first: Tensor, second: Tensor, view: Tensor) -> Tensor:
    """From one object to another, by blending their one-hot classes."""
    shares = torch.linspace(0, 1, SWEEP, device=view.device)[:, None]
    return on_white(*model(first.lerp(second, shares), view.expand(SWEEP, 2)))


def vary(model: nn.Module, label: Tensor, view: Tensor, limit: Tensor) -> Tensor:
    """One object under the transformations from -`limit` to `limit`."""
    shares = torch.linspace(-1, 1, SWEEP, device=view.device)[:, None]
    return on_white(*model(label.expand(SWEEP), view.expand(SWEEP, 2), shares * limit))


TASK = Generation
