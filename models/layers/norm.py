from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from unpoolx import ops
from unpoolx.fusion import AddShortcut, Sequential, run


class NormAct(Sequential):
    """act(dropout(norm(x)) + residual)"""

    def __init__(self, channels: int, act: nn.Module | None = None, eps: float = 1e-5) -> None:
        act = nn.Identity() if act is None else act
        super().__init__(norm=nn.BatchNorm2d(channels, eps), act=act)

    def forward(self, x: Tensor, residual: Any = None, dropout: Any = None) -> Tensor:  # type: ignore[override]
        norm, *rest = self
        between = [dropout] * (dropout is not None) + [AddShortcut()] * (residual is not None)
        return run([norm, *between, *rest], x, residual)

    def pooled(self, x: Tensor) -> tuple[Tensor, ops.Switches]:
        return run([*self, ops.MaxPool2d(2, ceil_mode=True)], x)


def in_turn(
    layers: Sequence[nn.Module], x: Tensor, residual: Any = None, dropout: Any = None
) -> Any:
    """The layers in turn, of which the last takes any `residual` and `dropout`."""
    if residual is None and dropout is None:
        return run(layers, x)
    return layers[-1](run(layers[:-1], x), residual, dropout)
