"""Bayesian SegNet: Kendall, Badrinarayanan and Cipolla, arXiv 1511.02680.

Follows the authors' Caffe definitions (alexgkendall/SegNet-Tutorial): SegNet or SegNet-Basic with
dropout after the central encoder and decoder stages, left on at test time. Departures:
- `sample` is the paper's inference. Calling the model in eval mode is its "weight averaging", one
  pass without dropout, so that the model returns logits and exports like any other.
- The samples are seeded, and all images meet the same ones: a result does not depend on its batch.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from unpoolx.checks import check_classes, check_count, check_flag
from unpoolx.errors import UserError
from unpoolx.limits import limit
from unpoolx.models.blocks import scaled
from unpoolx.models.modes import evaluating
from unpoolx.models.registry import Model
from unpoolx.models.segnet import SegNet, add_dropout
from unpoolx.models.segnet_basic import SegNetBasic
from unpoolx.ops.torch_internals import shallow_copy
from unpoolx.registry import register

MAX_SAMPLES = limit("model.samples")
TORCH_DROPOUTS = (
    *(nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d),
    *(nn.AlphaDropout, nn.FeatureAlphaDropout),
)


class Posterior(NamedTuple):
    probabilities: Tensor  # N x classes x H x W: the mean of the samples' softmax
    uncertainty: Tensor  # N x H x W: its variance over the samples, averaged over the classes


class MonteCarlo(Model):
    samples: int

    @torch.no_grad()
    def sample(self, image: Tensor, samples: int | None = None, seed: int = 0) -> Posterior:
        """Run `samples` passes with dropout on and BatchNorm frozen, whatever the model's mode."""
        samples = self.samples if samples is None else samples
        check_count("samples", samples, MAX_SAMPLES)
        if len(image) > 1 and any(_draws(each) and not _is_plain(each) for each in self.modules()):
            each = [self.sample(one, samples, seed) for one in image.split(1)]
            return Posterior(*map(torch.cat, zip(*each, strict=True)))
        generator = torch.Generator().manual_seed(seed)  # on the CPU: the same on every device
        with evaluating(self), _seeded(seed, image.device):
            sampler = _sampler(self, generator)
            # Welford's update: memory does not grow with the samples, and nothing cancels.
            mean = squares = torch.zeros((), device=image.device)
            for count in range(1, samples + 1):
                logits = sampler(image)
                softmax = logits.softmax(1, torch.promote_types(logits.dtype, torch.float32))
                deviation = softmax - mean
                mean = mean + deviation / count
                squares = squares + (deviation * (softmax - mean)).mean(1)
        return Posterior(mean, squares / samples)


def _draws(layer: nn.Module) -> bool:
    """Whether it may be a kind of dropout: torch's, or a stranger that keeps no statistics."""
    if isinstance(layer, TORCH_DROPOUTS):
        return True
    is_known = type(layer).__module__.startswith(("torch.nn.", "torch.ao.", "unpoolx."))
    return not is_known and next(layer.buffers(recurse=False), None) is None


def _is_plain(layer: nn.Module) -> bool:
    return type(layer) is nn.Dropout


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """For layers that draw from torch's own generators, which are left as they were."""
    cards = [] if device.type == "cpu" else range(torch.accelerator.device_count())
    with torch.random.fork_rng(cards, device_type=device.type):
        (torch.manual_seed if cards else torch.default_generator.manual_seed)(seed)
        yield


def _sampler(module: nn.Module, generator: torch.Generator, first: bool = True) -> nn.Module:
    """A view of `module` whose dropout is on, and whose layers before it run once an input."""

    def dropout(x: Tensor, p: float) -> Tensor:
        mask = torch.rand(x.shape[1:], generator=generator, device="cpu") < 1 - p
        return x * mask.to(x.device) / (1 - p or 1)

    view = shallow_copy(module)
    if _is_plain(module):
        view.forward = functools.partial(dropout, p=cast(nn.Dropout, module).p)
    elif _draws(module):
        view.training, first = True, False  # its own flag alone: BatchNorm inside stays frozen
    for name, child in module.named_children():
        if any(map(_draws, child.modules())):
            setattr(view, name, _sampler(child, generator, first))
            first = False
        elif first:
            setattr(view, name, once := shallow_copy(child))
            once.forward = functools.lru_cache(1)(child.forward)
    return view


class BayesianSegNet(SegNet, MonteCarlo):
    pass


class BayesianSegNetBasic(SegNetBasic, MonteCarlo):
    pass


@register("model", "bayesian_segnet")
def bayesian_segnet(
    num_classes: int = 11,
    decoder: str = "switch",
    width: float = 1.0,
    basic: bool = False,
    dropout: float = 0.5,
    samples: int = 8,
    preprocessing: str | None = None,
    in_channels: int = 3,
    dropout_at: str = "centre",
) -> Model:
    """The paper draws 50 `samples`, and finds that about 6 already beat weight averaging."""
    check_classes(num_classes)
    check_flag("basic", basic)
    check_count("samples", samples, MAX_SAMPLES)
    model: MonteCarlo
    if basic:
        if preprocessing is not None:
            raise UserError(
                "Bayesian SegNet-Basic has no VGG-16 encoder, so it takes neither pretrained "
                "weights nor their preprocessing. Leave them out, or use the full network."
            )
        model = small = BayesianSegNetBasic(
            num_classes, decoder, scaled(64, width), in_channels=in_channels
        )
        add_dropout(small.encoder, small.decoder, dropout, dropout_at)
    else:
        model = BayesianSegNet(
            num_classes, decoder, width, dropout, preprocessing, in_channels, dropout_at=dropout_at
        )
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                nn.init.zeros_(module.bias)  # SegNet's start at 0.001
    model.samples = samples
    return model
