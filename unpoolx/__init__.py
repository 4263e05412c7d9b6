"""A PyTorch model zoo for unpooling networks."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unpoolx import data, models, ops
    from unpoolx.api.evaluation import evaluate
    from unpoolx.api.prediction import predict
    from unpoolx.api.training import Run, train
    from unpoolx.checkpoints.checkpoint import load
    from unpoolx.errors import UserError
    from unpoolx.fusion import accelerate
    from unpoolx.registry import register

__all__ = [
    "Run",
    "UserError",
    "accelerate",
    "data",
    "evaluate",
    "load",
    "models",
    "ops",
    "predict",
    "register",
    "train",
]

_HOMES = {
    "Run": "api.training",
    "UserError": "errors",
    "accelerate": "fusion",
    "evaluate": "api.evaluation",
    "load": "checkpoints.checkpoint",
    "predict": "api.prediction",
    "register": "registry",
    "train": "api.training",
}


def __getattr__(name: str) -> Any:
    # On demand, so that `unpoolx.ops` costs torch alone and a mistyped command answers at once.
    if name in _HOMES:
        return getattr(importlib.import_module(f"unpoolx.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"unpoolx.{name}")
    raise AttributeError(f"module 'unpoolx' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
