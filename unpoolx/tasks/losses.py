"""Segmentation's losses: focal (Lin et al., arXiv 1708.02002), Dice, Tversky (Salehi et al., arXiv
1706.05721) and Lovász-softmax (Berman et al., arXiv 1705.08790) beside the cross-entropy.

A registered loss is a function `(logits, target)`, or a class of such callables, that returns a
batch's mean. The logits are N x C x H x W, and the target is N x H x W with `VOID` where unscored.
Ours mask void pixels rather than select the others, which would wait for the device.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unpoolx import registry
from unpoolx.checks import check_amount, check_flag
from unpoolx.data.source import VOID
from unpoolx.errors import UserError
from unpoolx.ops.fused.loss import summed_cross_entropy
from unpoolx.registry import Choice

MAX_TERMS = 16


@registry.register("loss", "cross_entropy")
class CrossEntropy(nn.Module):
    returns_sum = True
    class_weights: Tensor

    def __init__(self, class_weights: Tensor) -> None:
        super().__init__()
        self.register_buffer("class_weights", class_weights)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return summed_cross_entropy(logits, target, self.class_weights, VOID)


@registry.register("loss", "focal")
class Focal(CrossEntropy):
    """Each pixel's cross-entropy, times (1 - the probability of its class) ** gamma."""

    def __init__(self, class_weights: Tensor, gamma: float = 2.0) -> None:
        super().__init__(class_weights)
        check_amount("The focal loss's gamma", gamma, 100)
        self.gamma = gamma

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        entropy = F.cross_entropy(logits, target, ignore_index=VOID, reduction="none")
        miss = (-torch.expm1(-entropy)).clamp(min=1e-12)  # a root has no finite slope at 0
        weights = self.class_weights[target.clamp(max=len(self.class_weights) - 1)]
        return (weights * miss**self.gamma * entropy).sum()


class Overlap(nn.Module):
    """A loss of each class's whole region, averaged over the classes that the target has.

    The region spans the batch, or else one image, and then the images' losses are summed.
    """

    def __init__(self, per_image: bool = False) -> None:
        super().__init__()
        check_flag("A loss's per_image", per_image)
        self.returns_sum = self.sums_images = per_image

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        target = target.flatten(1)[:, None]
        truth = target == torch.arange(logits.shape[1], device=target.device)[:, None]
        probabilities = logits.softmax(1).flatten(2) * (target != VOID)
        if not self.sums_images:
            truth, probabilities = (
                each.transpose(0, 1).flatten(1)[None] for each in (truth, probabilities)
            )
        present = truth.any(2)
        losses = self.of_classes(probabilities, truth) * present
        return (losses.sum(1) / present.sum(1).clamp(min=1)).sum()

    def of_classes(self, probabilities: Tensor, truth: Tensor) -> Tensor:
        """From regions x classes x pixels, both 0 at void, to finite regions x classes."""
        raise NotImplementedError


@registry.register("loss", "tversky")
class Tversky(Overlap):
    """1 - TP / (TP + alpha FP + beta FN), counted in probabilities."""

    def __init__(self, alpha: float = 0.3, beta: float = 0.7, per_image: bool = False) -> None:
        super().__init__(per_image)
        check_amount("The Tversky loss's alpha", alpha)
        check_amount("The Tversky loss's beta", beta)
        if not alpha and not beta:
            raise UserError("The Tversky loss is constant unless its alpha or beta is above 0.")
        self.alpha, self.beta = alpha, beta

    def of_classes(self, probabilities: Tensor, truth: Tensor) -> Tensor:
        right = (probabilities * truth).sum(2)
        wrong = self.alpha * (probabilities.sum(2) - right) + self.beta * (truth.sum(2) - right)
        return 1 - right / (right + wrong).clamp(min=1e-7)


@registry.register("loss", "dice")
class Dice(Tversky):
    def __init__(self, per_image: bool = False) -> None:
        super().__init__(0.5, 0.5, per_image)


@registry.register("loss", "lovasz")
class Lovasz(Overlap):
    """Each pixel's error, weighted by what it adds to 1 - IoU after all larger errors."""

    def of_classes(self, probabilities: Tensor, truth: Tensor) -> Tensor:
        errors = (truth.float() - probabilities).abs()
        order, pixels = _largest_first(errors.detach()), truth.sum(2, keepdim=True)
        errors, truth = errors.gather(2, order), truth.gather(2, order)
        intersection = (pixels - truth.cumsum(2)).to(errors.dtype)
        union = (pixels + (~truth).cumsum(2)).to(errors.dtype)
        # In closed form: differences of neighbouring IoUs drown in rounding on a large batch.
        steps = torch.where(truth, 1, intersection / (union - 1).clamp(min=1)) / union
        return (errors * steps).sum(2)


def _largest_first(errors: Tensor) -> Tensor:
    if not errors.is_cpu or errors.dtype != torch.float32:
        return errors.argsort(descending=True, stable=True)
    # Positive floats are ordered as their bits are, and torch sorts one row of integers by radix,
    # which is ten times as fast.
    rows = -errors.view(torch.int32).flatten(0, 1)
    return torch.stack([row.sort(stable=True).indices for row in rows]).view(errors.shape)


class Loss:
    """One term of the training loss, as a sum that adds up over batches and ranks."""

    def __init__(self, choice: Choice, class_weights: Tensor, weight: float = 1) -> None:
        options: dict[str, Any] = dict(choice) if isinstance(choice, dict) else {"name": choice}
        self.name: str = options.pop("name", None)
        part = registry.lookup("loss", self.name)
        offered = {"class_weights": class_weights, "num_classes": len(class_weights)}
        options = registry.bind("loss", self.name, options, offered)
        self.function = part
        if inspect.isclass(part):
            self.function, options = part(**options), {}
        self.options, self.weight, self.device = options, weight, class_weights.device
        self.sums_images = isinstance(self.function, Overlap) and self.function.sums_images
        if isinstance(self.function, nn.Module) and any(
            parameter.requires_grad for parameter in self.function.parameters()
        ):
            raise UserError(
                f"The loss {self.name} has parameters, which would be neither trained nor saved. "
                "Move them into the model, or freeze them."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name}  # loader workers need no more, and a notebook's won't pickle

    def _move_to(self, device: torch.device) -> None:
        self.device = device
        if isinstance(self.function, nn.Module):
            self.function.to(device)
        if isinstance(self.options.get("class_weights"), Tensor):
            self.options["class_weights"] = self.options["class_weights"].to(device)

    def __call__(self, logits: Tensor, target: Tensor, count: Callable[[Tensor], Tensor]) -> Tensor:
        """`count` gives a target's share of what the step's loss is averaged over."""
        if logits.device != self.device:  # only once, as the compiler cannot follow it
            self._move_to(logits.device)
        function, options = self.function, self.options
        if type(function) is not CrossEntropy:  # only its kernel converts as it reads
            logits = logits.float()
        if getattr(function, "returns_sum", False):
            return function(logits, target, **options)
        # A mean over no pixels is NaN. Without asking the device, such a batch gets stand-in labels
        # and no weight.
        scored = (target != VOID).any()
        mean = function(logits, target * scored, **options)
        if not isinstance(mean, Tensor) or mean.numel() != 1:
            found = f"shape {list(mean.shape)}" if isinstance(mean, Tensor) else type(mean).__name__
            raise UserError(f"The loss {self.name} must return its mean as a tensor, not {found}.")
        return mean.reshape(()) * (count(target) * scored).to(mean.dtype)


def loss_terms(loss: Choice | list[Choice], weights: object, class_weights: Tensor) -> list[Loss]:
    """The terms that `task.loss` and `task.loss_weights` describe."""
    choices = loss if isinstance(loss, list) else [loss]
    if not 0 < len(choices) <= MAX_TERMS:
        raise UserError(f"task.loss must list 1 to {MAX_TERMS} losses, not {len(choices)}.")
    weights = [1] * len(choices) if weights is None else weights
    if not isinstance(weights, list) or len(weights) != len(choices) or not any(weights):
        raise UserError(
            f"task.loss_weights must list a number for each of the {len(choices)} in task.loss, "
            f"not all zero; it is {weights}."
        )
    for weight in weights:
        check_amount("Each of task.loss_weights", weight)
    terms = [Loss(each, class_weights, w) for each, w in zip(choices, weights, strict=True)]
    if len({term.name for term in terms}) < len(terms):
        raise UserError(f"task.loss names a loss twice: {loss}. Weight it with task.loss_weights.")
    return terms
