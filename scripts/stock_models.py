"""SegNet, SegNet-Basic and ENet on stock torch.nn, as the baselines of benchmark_models.py.

They are written as a careful user would write them, with in-place ReLUs and no spare copies.
Their state dicts have the order of the zoo's, so `stock_copy` can fill them.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unpoolx.models.registry import Model

CLASSES = 11


def _vgg_stage(channels: list[int], size: int, relu: bool = True) -> nn.Sequential:
    stage = nn.Sequential()
    for before, after in pairwise(channels):
        stage.append(nn.Conv2d(before, after, size, padding=size // 2))
        stage.append(nn.BatchNorm2d(after, eps=1e-9))
        if relu:
            stage.append(nn.ReLU(inplace=True))
    return stage


class SegNet(nn.Module):
    def __init__(self, basic: bool) -> None:
        super().__init__()
        self.basic = basic
        if basic:
            encoder, decoder = [[3, 64]] + [[64, 64]] * 3, [[64, 64]] * 4
        else:
            encoder = [[3, 64, 64], [64, 128, 128], [128, 256, 256, 256], [256, 512, 512, 512]]
            encoder.append([512] * 4)
            decoder = [channels[::-1] for channels in encoder[:0:-1]] + [[64, 64]]
        size = 7 if basic else 3
        self.encoder = nn.ModuleList(_vgg_stage(each, size) for each in encoder)
        self.decoder = nn.ModuleList(_vgg_stage(each, size, relu=not basic) for each in decoder)
        self.pool = nn.MaxPool2d(2, ceil_mode=True, return_indices=True)
        self.unpool = nn.MaxUnpool2d(2)
        self.classifier = nn.Conv2d(64, CLASSES, 1 if basic else 3, padding=0 if basic else 1)

    def forward(self, image: Tensor) -> Tensor:
        x, levels = image.flip(1) * 255, []
        if self.basic:  # nn.LocalResponseNorm(5) of three channels, but faster
            x = x * (1 + 1e-4 / 5 * x.square().sum(1, keepdim=True)) ** -0.75
        for stage in self.encoder:
            size = x.shape[2:]
            x, indices = self.pool(stage(x))
            levels.append((indices, size))
        for stage in self.decoder:
            indices, size = levels.pop()
            x = stage(self.unpool(x, indices, output_size=size))
        return self.classifier(x)


def _norm(channels: int) -> nn.Module:
    return nn.BatchNorm2d(channels, eps=1e-3)


class Bottleneck(nn.Module):
    """`kind` is "down", "up", "asymmetric" or a dilation. Without dropout it has ReLUs."""

    def __init__(self, before: int, channels: int, kind: str | int, dropout: float = 0) -> None:
        super().__init__()
        inner, step = channels // 4, 2 if kind == "down" else 1
        middle: list[nn.Module]
        if kind == "up":
            middle = [nn.ConvTranspose2d(inner, inner, 3, 2, padding=1, output_padding=1)]
        elif kind == "asymmetric":
            middle = [
                nn.Conv2d(inner, inner, (1, 5), padding=(0, 2), bias=False),
                nn.Conv2d(inner, inner, (5, 1), padding=(2, 0)),
            ]
        else:
            dilation = kind if isinstance(kind, int) else 1
            middle = [nn.Conv2d(inner, inner, 3, padding=dilation, dilation=dilation)]

        def act(count: int) -> nn.Module:
            return nn.PReLU(count) if dropout else nn.ReLU(inplace=True)

        self.branch = nn.Sequential(
            *(nn.Conv2d(before, inner, step, step, bias=False), _norm(inner), act(inner)),
            *(*middle, _norm(inner), act(inner)),
            *(nn.Conv2d(inner, channels, 1, bias=False), _norm(channels)),
            nn.Dropout2d(dropout, inplace=True) if dropout else nn.Identity(),
        )
        self.act = act(channels)
        if kind == "up":
            self.shortcut = nn.Sequential(
                nn.Conv2d(before, channels, 1, bias=False), _norm(channels)
            )

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        return self.act(self.branch(x).add_(x if shortcut is None else shortcut))

    def down(self, x: Tensor, added: int) -> tuple[Tensor, Tensor]:
        pooled, indices = F.max_pool2d(x, 2, return_indices=True)
        return self(x, F.pad(pooled, (0, 0, 0, 0, 0, added))), indices

    def up(self, x: Tensor, indices: Tensor) -> Tensor:
        return self(x, F.max_unpool2d(self.shortcut(x), indices, (2, 2)))


class ENet(nn.Module):
    """For sides that are multiples of 8."""

    def __init__(self) -> None:
        super().__init__()
        context: list[str | int] = [1, 2, "asymmetric", 4, 1, 8, "asymmetric", 16]
        self.conv = nn.Conv2d(3, 13, 3, stride=2, padding=1)
        self.norm = nn.Sequential(_norm(16), nn.PReLU(16))
        self.down1 = Bottleneck(16, 64, "down", 0.01)
        self.stage1 = nn.Sequential(*(Bottleneck(64, 64, 1, 0.01) for _ in range(4)))
        self.down2 = Bottleneck(64, 128, "down", 0.1)
        self.stages23 = nn.Sequential(*(Bottleneck(128, 128, kind, 0.1) for kind in context * 2))
        self.up4 = Bottleneck(128, 64, "up")
        self.stage4 = nn.Sequential(Bottleneck(64, 64, 1), Bottleneck(64, 64, 1))
        self.up5 = Bottleneck(64, 16, "up")
        self.stage5 = Bottleneck(16, 16, 1)
        self.classifier = nn.ConvTranspose2d(16, CLASSES, 2, stride=2)

    def forward(self, image: Tensor) -> Tensor:
        x = self.norm(torch.cat([self.conv(image), F.max_pool2d(image, 2)], dim=1))
        x, indices1 = self.down1.down(x, 48)
        x, indices2 = self.down2.down(self.stage1(x), 64)
        x = self.up4.up(self.stages23(x), indices2)
        x = self.up5.up(self.stage4(x), indices1)
        return self.classifier(self.stage5(x))


def stock_copy(model: Model) -> nn.Module:
    """The stock form of one of the three models, made with its default arguments."""
    stock = ENet() if model.name == "enet" else SegNet(basic=model.name == "segnet_basic")
    stock.to(next(model.parameters()).dtype)
    stock.load_state_dict(dict(zip(stock.state_dict(), model.state_dict().values(), strict=True)))
    return stock.train(model.training)
