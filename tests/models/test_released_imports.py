"""Programs written against the docs of release 0.1. Never change them to make them pass."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unpoolx import models
from unpoolx.models.decoders import make_decoder
from unpoolx.models.layers.conv import convolve
from unpoolx.models.layers.norm import NormAct, in_turn
from unpoolx.models.layers.stages import ConvBlock, Down, Up, he_conv
from unpoolx.models.registry import Model, register
from unpoolx.ops.fused.recompute import sparing


class Tiny(Model):
    def __init__(self, num_classes: int = 11, decoder: str = "switch", channels: int = 16) -> None:
        super().__init__()
        self.down = Down(ConvBlock(he_conv(3, channels, 3)))
        self.up = Up(make_decoder(decoder, channels), ConvBlock(he_conv(channels, channels, 3)))
        self.classifier = he_conv(channels, num_classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        x, switches = self.down(image)
        return self.classifier(self.up(x, switches))


def test_the_model_of_the_docs_keeps_its_weights_names_and_its_result(own_registry):
    register("tiny")(Tiny)
    model, image = models.create("tiny", channels=4).double(), torch.rand(2, 3, 9, 12).double()
    state = model.state_dict()

    def block(x, name):
        x = F.conv2d(x, state[f"{name}.conv.weight"], state[f"{name}.conv.bias"], padding=1)
        scale, shift = (state[f"{name}.norm.norm.{part}"] for part in ("weight", "bias"))
        return F.batch_norm(x, None, None, scale, shift, training=True, eps=1e-9).relu()

    x, where = F.max_pool2d(block(image, "down.blocks.0"), 2, ceil_mode=True, return_indices=True)
    x = block(F.max_unpool2d(x, where, 2, output_size=(9, 12)), "up.blocks.0")
    torch.testing.assert_close(model(image), model.classifier(x))


def test_the_fused_layers_of_the_docs():
    conv, norm = nn.Conv2d(3, 3, 3, padding=1), NormAct(3, nn.ReLU())
    x, dropout = torch.randn(2, 3, 5, 6), nn.Dropout2d().eval()
    torch.testing.assert_close(convolve(conv, x), conv(x))
    torch.testing.assert_close(sparing(conv, norm(x)), conv(norm.norm(x).relu()))
    torch.testing.assert_close(norm.pooled(x)[0], F.max_pool2d(norm(x), 2, ceil_mode=True))
    expected = (norm.norm(conv(x)) + x).relu()
    torch.testing.assert_close(in_turn([conv, norm], x, x, dropout), expected)
