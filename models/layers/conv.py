from torch import Tensor, nn

from unpoolx.fusion import run


def convolve(conv: nn.Module, x: Tensor, relu: bool = False) -> Tensor:
    """`conv(x)`, then ReLU if asked."""
    return run([conv, nn.ReLU()] if relu else [conv], x)
