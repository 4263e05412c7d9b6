"""SOAP: AdamW in the eigenbasis of the gradients' covariance (Vyas et al., arXiv 2409.11321).

Neighbouring taps of a large kernel see nearly the same input, so their gradients are nearly the
same, and AdamW, which scales each weight alone, hardly learns what tells them apart. Here a kernel
has three axes (outputs, inputs and taps), and each is turned until it is uncorrelated.
Unlike the paper's, the bases are found exactly, and the second moment moves with them.
Where gradients are of low rank, rounding picks part of a basis, so the processes of a distributed
run keep equal weights only on hardware of one kind.
"""

from typing import Any

import torch
from torch import Tensor

REFRESH_EVERY = 10  # steps between new bases; each of the first so many has one
MAX_AXIS = 1024  # a longer axis is left unturned: its basis would cost more than the step

State = dict[str, Tensor]


class Soap(torch.optim.Optimizer):
    """Takes AdamW's arguments, and is AdamW for biases and other vectors."""

    def __init__(
        self, groups: list[dict[str, Any]], lr: float, betas: tuple[float, float], eps: float
    ) -> None:
        super().__init__(groups, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        work = [
            (group, weight, self.state[weight], _with_taps_as_one_axis(weight.grad))
            for group in self.param_groups
            for weight in group["params"]
            if weight.grad is not None
        ]
        stale = []
        for group, _, state, gradient in work:
            step = _add_to_covariances(state, gradient, group["betas"][1])
            if step <= REFRESH_EVERY or step % REFRESH_EVERY == 0:
                stale += [(state, axis) for axis in _axes(gradient)]
        _refresh(stale)
        for group, weight, state, gradient in work:
            update = _update(state, gradient, group["betas"], group["eps"])
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update.reshape(weight.shape), alpha=group["lr"])


def _with_taps_as_one_axis(gradient: Tensor) -> Tensor:
    return (gradient.flatten(2) if gradient.ndim > 2 else gradient).contiguous()


def _axes(gradient: Tensor) -> list[int]:
    sizes = gradient.shape if gradient.ndim > 1 else ()
    return [axis for axis, size in enumerate(sizes) if 1 < size <= MAX_AXIS]


def _add_to_covariances(state: State, gradient: Tensor, beta: float) -> int:
    """Returns the step's number."""
    if not state:
        state["step"] = torch.tensor(0)
        state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
        for axis in _axes(gradient):
            size = gradient.shape[axis]
            state[f"covariance{axis}"] = gradient.new_zeros(size, size)
            state[f"basis{axis}"] = torch.eye(size).to(gradient)
    for axis in _axes(gradient):
        rows = gradient.movedim(axis, 0).flatten(1)
        state[f"covariance{axis}"].lerp_(rows @ rows.T, 1 - beta)
    return int(state["step"].add_(1))


def _refresh(stale: list[tuple[State, int]]) -> None:
    """All bases together, so that a GPU is waited for once. MPS has neither eigh nor float64."""
    covariances = [state[f"covariance{axis}"] for state, axis in stale]
    # A run that diverges is for the training loop to report; eigh would raise first.
    finite = [each.cpu().double().nan_to_num(0, 0, 0) for each in covariances]
    bases = [
        torch.linalg.eigh(each).eigenvectors.to(like.dtype).contiguous().to(like.device)
        for each, like in zip(finite, covariances, strict=True)
    ]
    for (state, axis), new in zip(stale, bases, strict=True):
        overlap = (state[f"basis{axis}"].T @ new).square()
        state["square"] = _turned(state["square"], {axis: overlap}).contiguous()
        state[f"basis{axis}"] = new


def _update(state: State, gradient: Tensor, betas: tuple[float, float], eps: float) -> Tensor:
    (beta1, beta2), step = betas, int(state["step"])
    bases = {axis: state[f"basis{axis}"] for axis in _axes(gradient)}
    mean = state["mean"].lerp_(gradient, 1 - beta1) / (1 - beta1**step)
    square = state["square"].lerp_(_turned(gradient, bases).square(), 1 - beta2) / (1 - beta2**step)
    update = _turned(mean, bases) / (square.sqrt() + eps)
    return _turned(update, {axis: basis.T for axis, basis in bases.items()})


def _turned(tensor: Tensor, matrices: dict[int, Tensor]) -> Tensor:
    for axis, matrix in matrices.items():
        tensor = (tensor.movedim(axis, -1) @ matrix).movedim(-1, axis)
    return tensor
