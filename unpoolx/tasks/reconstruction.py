"""Reconstruct an image, and with labels classify it too: the task of the autoencoders."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unpoolx.checks import check_amount, check_choice, check_whole
from unpoolx.data.labelled import ImageSource
from unpoolx.errors import UserError
from unpoolx.limits import limit
from unpoolx.models.autoencoding import Autoencoded
from unpoolx.subnormals import flushing_subnormals
from unpoolx.tasks.regression import SHOWN, sheet, squared_errors
from unpoolx.tasks.task import Scores, Task, Tensors


def root_errors(estimate: Tensor, target: Tensor) -> Tensor:
    """Each image's RMSE. Unlike a square root, the norm has a gradient at a perfect image."""
    errors = (estimate.float() - target).flatten(1)
    return torch.linalg.vector_norm(errors, dim=1) / math.sqrt(errors.shape[1])


INPUT_LOSSES = {"mse": squared_errors, "rmse": root_errors}


@dataclass(eq=False)
class Reconstruction(Task):
    """The loss is label + `input_weight` x input + `intermediate_weight` x intermediate.

    `labels` is 0 (unsupervised), "all" (supervised), or how many images keep their label
    (semi-supervised). With both weights 0 the encoder learns from the labels alone.
    In the intermediate loss, the top map's error counts `top_factor` times. Both weights rise from
    0 over `warmup_steps`, so that classes take shape before unlabelled images are drawn to them.
    """

    higher_is_better = False
    source: ImageSource
    labels: int | str = 0
    label_seed: int = 0
    input_loss: str = "mse"
    input_weight: float = 1.0
    intermediate_weight: float = 0.0
    top_factor: float = 1.0
    warmup_steps: int = 0

    def __post_init__(self) -> None:
        if self.labels != "all":
            check_whole("task.labels, unless it is 'all',", self.labels, 0, limit("task.labels"))
        check_whole("task.label_seed", self.label_seed, 0, 2**32 - 1)
        check_choice("task.input_loss", self.input_loss, INPUT_LOSSES)
        for key in ("input_weight", "intermediate_weight", "top_factor"):
            check_amount(f"task.{key}", getattr(self, key))
        check_whole("task.warmup_steps", self.warmup_steps, 0)
        if not self.input_weight and (self.intermediate_weight or not self.labels):
            raise UserError(
                "task.input_weight=0 leaves the reconstruction untrained. Raise it or, to learn "
                "from labels alone, give task.labels and set task.intermediate_weight=0 too."
            )
        self.monitor = "error_rate" if self.labels else self.input_loss

    def model_arguments(self) -> dict[str, Any]:
        # Parts that no loss reaches are left out, rather than kept untrained.
        classes = len(self.source.class_names) if self.labels else 0
        arguments = {"channels": self.source.channels, "num_classes": classes}
        return arguments if self.input_weight else arguments | {"reconstruct": False}

    def prepare_training(self) -> None:
        if self.labels not in (0, "all"):
            _ = self.labelled

    @cached_property
    def labelled(self) -> list[int]:
        """The training images that keep their labels: as many of each class, by `label_seed`."""
        names, labels = self.source.class_names, self.source.split("train").labels
        each, spare = divmod(int(self.labels), len(names))
        if spare:
            raise UserError(
                f"task.labels={self.labels} cannot be shared equally by {len(names)} classes. "
                f"Use a multiple of {len(names)}, or all."
            )
        order = np.random.default_rng(self.label_seed).permutation(len(labels))
        chosen = [order[labels[order] == label][:each] for label in range(len(names))]
        for name, own in zip(names, chosen, strict=True):
            if len(own) < each:
                raise UserError(
                    f"task.labels={self.labels} needs {each} training images of each class, but "
                    f"class {name} has {len(own)}. Use fewer labels, or all."
                )
        return np.concatenate(chosen).tolist()

    def training_sample(self, index: int, step: int) -> Tensors:
        sample = {}
        if self.warmup_steps:
            sample["warmth"] = torch.tensor(min(1.0, (step + 1) / self.warmup_steps))
        if self.labels == "all":
            return sample | self.evaluation_sample("train", index)
        if self.input_weight:
            sample["unlabelled"] = self.source.split("train").image(index)
        if self.labels:
            # A labelled image goes with each unlabelled one, or most batches would have no label.
            sample |= self.evaluation_sample("train", self.labelled[index % len(self.labelled)])
        return sample

    def evaluation_sample(self, split: str, index: int) -> Tensors:
        images = self.source.split(split)
        return {"image": images.image(index), "label": torch.tensor(images.labels[index])}

    def counts(self, batch: Tensors) -> dict[str, float]:
        images = sum(len(batch[key]) for key in ("image", "unlabelled") if key in batch)
        counts = {
            "label": len(batch["label"]) if self.labels else 0,
            "input": images if self.input_weight else 0,
            "intermediate": images if self.intermediate_weight else 0,
        }
        return {term: count for term, count in counts.items() if count}

    def losses(self, model: nn.Module, batch: Tensors) -> Tensors:
        image = torch.cat([batch[key] for key in ("image", "unlabelled") if key in batch]) / 255
        output: Autoencoded = model(image, details=True)
        losses = {}
        if output.logits is not None:
            logits = output.logits[: len(batch["label"])].float()
            losses["label"] = F.cross_entropy(logits, batch["label"], reduction="sum")
        warmth = batch["warmth"][0] if "warmth" in batch else 1
        if output.reconstruction is not None:
            errors = INPUT_LOSSES[self.input_loss](output.reconstruction, image)
            losses["input"] = warmth * self.input_weight * errors.sum()
        if self.intermediate_weight:
            levels = [squared_errors(*pair).sum() for pair in output.intermediate]
            if output.top:
                levels.append(self.top_factor * squared_errors(*output.top).sum())
            total = sum(levels, image.new_zeros(()))
            losses["intermediate"] = warmth * self.intermediate_weight * total
        return losses

    @flushing_subnormals()
    def metric_state(self, model: nn.Module, batch: Tensors) -> Tensors:
        image = batch["image"] / 255
        output: Autoencoded = model(image, details=True)
        each = {}
        if output.reconstruction is not None:
            for name, errors in INPUT_LOSSES.items():
                each[name] = errors(output.reconstruction, image)
        if output.logits is not None:
            each["error_rate"] = (output.logits.argmax(1) != batch["label"]).long()
        return {"images": batch["label"].new_tensor(len(image))} | self.summed(each)

    def scores(self, tallies: Tensors) -> Scores:
        images = int(tallies["images"])
        return {name: float(total) / images for name, total in tallies.items()} | {"images": images}

    def pictures(self, model: nn.Module, batch: Tensors) -> Tensors:
        image = batch["image"][:SHOWN] / 255
        output: Autoencoded = model(image, details=True)
        pictures = {}
        if output.reconstruction is not None:
            pictures["reconstructions"] = sheet([image, output.reconstruction])
        if output.logits is not None:
            wrong = output.logits.argmax(1) != batch["label"][:SHOWN]
            tint = torch.where(wrong[:, None], image.new_tensor([1, 0.25, 0.25]), 1)
            pictures["misclassified_in_red"] = sheet([image * tint[..., None, None]])
        return pictures

    def references(self, batch: Tensors) -> Tensors:
        return {"input": batch["image"]}

    def outputs(self, model: nn.Module, batch: Tensors) -> Tensor:
        if not self.input_weight:
            raise UserError("With task.input_weight=0 there is no decoder. Raise it.")
        return model(batch["image"] / 255, details=True).reconstruction


TASK = Reconstruction
