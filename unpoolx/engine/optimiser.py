"""The optimiser of ``configs/optim``."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from unpoolx.checks import check_choice, check_number
from unpoolx.engine.batch_norm import BatchNorm
from unpoolx.engine.soap import Soap
from unpoolx.errors import UserError

KINDS = ("weight", "bias", "norm_scale", "norm_shift", "slope")
Norm = BatchNorm | nn.GroupNorm | nn.InstanceNorm2d | nn.LayerNorm | nn.RMSNorm


@dataclass
class OptimiserSettings:
    name: str
    lr: float
    weight_decay: float = 0.0
    no_decay: list[str] = field(default_factory=list)
    bias_lr_factor: float = 1.0
    encoder_lr_factor: float = 1.0
    momentum: float = 0.0
    dampening: float = 0.0
    betas: list[float] = field(default_factory=lambda: [0.9, 0.999])
    eps: float = 1e-8

    def __post_init__(self) -> None:
        check_choice("optim.name", self.name, ("adam", "adamw", "sgd", "soap"))
        for name in ("lr", "weight_decay", "bias_lr_factor", "encoder_lr_factor", "eps"):
            check_number(f"optim.{name}", getattr(self, name), at_least=0)
        for name in ("momentum", "dampening"):
            check_number(f"optim.{name}", getattr(self, name), at_least=0, below=1)
        if len(self.betas) != 2 or not all(0 <= beta < 1 for beta in self.betas):
            raise UserError(f"optim.betas must be two numbers in [0, 1), not {self.betas}.")
        for kind in self.no_decay:
            check_choice("optim.no_decay entry", kind, KINDS)


def _kind(layer: nn.Module, parameter_name: str) -> str:
    if isinstance(layer, Norm):
        return "norm_shift" if parameter_name == "bias" else "norm_scale"
    if isinstance(layer, nn.PReLU):
        return "slope"
    return "bias" if parameter_name == "bias" else "weight"


class Optimiser:
    """A torch optimiser with a parameter group for each kind and rate, and a state keyed by name.

    Its settings always come from the config, so a resumed run obeys its overrides.
    """

    def __init__(self, model: nn.Module, settings: OptimiserSettings) -> None:
        self.settings = settings
        self.parameters = {n: p for n, p in model.named_parameters() if p.requires_grad}
        if settings.encoder_lr_factor != 1 and not hasattr(model, "encoder"):
            raise UserError("optim.encoder_lr_factor is for a model with a part named encoder.")
        members: dict[tuple[str, float], list[nn.Parameter]] = {}
        for name, parameter in self.parameters.items():
            layer, _, own_name = name.rpartition(".")
            kind = _kind(model.get_submodule(layer), own_name)
            factor = settings.bias_lr_factor if kind == "bias" else 1.0
            factor *= settings.encoder_lr_factor if name.startswith("encoder.") else 1.0
            members.setdefault((kind, factor), []).append(parameter)
        groups = [
            {
                "params": parameters,
                "lr_factor": factor,
                "weight_decay": 0.0 if kind in settings.no_decay else settings.weight_decay,
            }
            for (kind, factor), parameters in members.items()
        ]
        self.torch: torch.optim.Optimizer
        betas = (settings.betas[0], settings.betas[1])
        fused = next(model.parameters()).device.type in ("cpu", "cuda")
        if settings.name == "soap":
            self.torch = Soap(groups, settings.lr, betas, settings.eps)
        elif settings.name == "sgd":
            # The fused step wants every momentum or none. Without dampening they may start at zero.
            fused = fused and settings.momentum > 0 == settings.dampening
            form = {"fused": True} if fused else {"foreach": True}
            self.torch = torch.optim.SGD(
                groups, settings.lr, settings.momentum, settings.dampening, **form
            )
            for parameter in self.parameters.values() if fused else ():
                self.torch.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        else:
            adam = torch.optim.AdamW if settings.name == "adamw" else torch.optim.Adam
            self.torch = adam(groups, settings.lr, betas, settings.eps, fused=fused)

    def set_rate(self, share: float) -> float:
        """Set the learning rate to this share of `optim.lr`, and return it."""
        rate = self.settings.lr * share
        for group in self.torch.param_groups:
            group["lr"] = rate * group["lr_factor"]
        return rate

    def state(self) -> dict[str, dict[str, Any]]:
        return {
            name: {k: v.cpu() for k, v in self.torch.state[parameter].items() if v is not None}
            for name, parameter in self.parameters.items()
            if parameter in self.torch.state
        }

    def restore(self, state: dict[str, dict[str, Any]]) -> None:
        for name in state.keys() & self.parameters.keys():  # the others are now frozen
            parameter, moments = self.parameters[name], state[name]
            # Fused steps walk raw memory, so a moment must have its parameter's layout.
            self.torch.state[parameter] = {
                key: torch.empty_like(parameter).copy_(value)
                if key != "step" and value.shape == parameter.shape
                else value.to(parameter.device)
                for key, value in moments.items()
            }
