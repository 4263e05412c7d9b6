"""Segmentation's losses.

A registered loss is a function `(logits, target)`, or a class of such callables, that returns a
batch's mean. The logits are N x C x H x W, and the target is N x H x W with `VOID` where unscored.
"""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from unpoolx import registry
from unpoolx.data.source import VOID
from unpoolx.errors import UserError
from unpoolx.ops.fused.loss import summed_cross_entropy
from unpoolx.registry import Choice


@registry.register("loss", "cross_entropy")
class CrossEntropy(nn.Module):
    returns_sum = True
    class_weights: Tensor

    def __init__(self, class_weights: Tensor) -> None:
        super().__init__()
        self.register_buffer("class_weights", class_weights)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return summed_cross_entropy(logits, target, self.class_weights, VOID)


class Loss:
    """One term of the training loss, as a sum that adds up over batches and ranks."""

    def __init__(self, choice: Choice, class_weights: Tensor) -> None:
        options: dict[str, Any] = dict(choice) if isinstance(choice, dict) else {"name": choice}
        self.name: str = options.pop("name", None)
        part = registry.lookup("loss", self.name)
        offered = {"class_weights": class_weights, "num_classes": len(class_weights)}
        options = registry.bind("loss", self.name, options, offered)
        self.function, self.num_classes = part, len(class_weights)
        if inspect.isclass(part):
            self.function, options = part(**options), {}
        self.options = options
        if isinstance(self.function, nn.Module) and any(
            parameter.requires_grad for parameter in self.function.parameters()
        ):
            raise UserError(
                f"The loss {self.name} has parameters, which would be neither trained nor saved. "
                "Move them into the model, or freeze them."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name}  # loader workers need no more, and a notebook's won't pickle

    def __call__(self, logits: Tensor, target: Tensor, count: Callable[[Tensor], Tensor]) -> Tensor:
        """`count` gives a target's share of what the step's loss is averaged over."""
        function, options = self.function, self.options
        wanted = [len(target), self.num_classes, *target.shape[1:]]
        if list(logits.shape) != wanted:
            raise UserError(
                f"The model must return logits of shape {wanted}, with a plane of the image's "
                f"size for each of its num_classes, not {list(logits.shape)}."
            )
        if isinstance(function, nn.Module):
            function.to(logits.device)
        if isinstance(options.get("class_weights"), Tensor):
            options["class_weights"] = options["class_weights"].to(logits.device)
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
