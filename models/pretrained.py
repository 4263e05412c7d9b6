"""Starts the encoder of SegNet, DeconvNet, FCN or U-Net from VGG-16, with or without BatchNorm."""

import os
import re
import tarfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from unpoolx.errors import UserError, unknown_choice
from unpoolx.models.blocks import ConvBlock, PlainBlock
from unpoolx.models.normalise import adapted_filters, reverses_bands
from unpoolx.models.vgg import VGG16, batch_norm_of

Layer = dict[str, Tensor]  # the tensors of one module, by their last name

VGG_EPS = 1e-5
ALIASES = {
    "vgg16": "VGG16_Weights.IMAGENET1K_V1",
    "VGG16_Weights.DEFAULT": "VGG16_Weights.IMAGENET1K_V1",
    "vgg16_bn": "VGG16_BN_Weights.IMAGENET1K_V1",
    "VGG16_BN_Weights.DEFAULT": "VGG16_BN_Weights.IMAGENET1K_V1",
}
PREPROCESSING = {
    "VGG16_Weights.IMAGENET1K_V1": "imagenet",
    "VGG16_BN_Weights.IMAGENET1K_V1": "imagenet",
    "VGG16_Weights.IMAGENET1K_FEATURES": "rgb_centred",
}
KNOWN_FILES = {  # ports of the original weights, which do not take ImageNet's normalisation
    "vgg16_features-amdegroot-88682ab5": "rgb_centred",  # IMAGENET1K_FEATURES
    "vgg16-00b39a1b": "bgr_centred",  # jcjohnson/pytorch-vgg
    "vgg16_from_caffe": "bgr_centred",  # wkentaro/pytorch-fcn
}
# torchvision's name for each layer, then timm's, then that in jcjohnson's port.
FULLY_CONNECTED = {
    "fc6": ("classifier.0", "pre_logits.fc1", "classifier.1"),
    "fc7": ("classifier.3", "pre_logits.fc2", "classifier.4"),
}


@dataclass(frozen=True)
class VGGWeights:
    """Where weights are, and the input that they expect. Only `load_into` downloads."""

    origin: str | Path  # the name of weights, or a file
    layers: dict[str, Layer] | None = None  # a file's

    @property
    def preprocessing(self) -> str:
        if self.layers is None:
            return PREPROCESSING[str(self.origin)]
        if (stem := Path(self.origin).stem) in KNOWN_FILES:
            return KNOWN_FILES[stem]
        if _has_caffe_keys(self.layers):
            return "bgr_centred"
        if "caffe" in stem.lower():
            raise UserError(
                f"Ports of Caffe's VGG-16 differ in the input that they expect, so say which "
                f"{self.origin} takes: model.preprocessing=bgr_centred, rgb_centred if its filters "
                "were reordered, or imagenet."
            )
        return "imagenet"

    @classmethod
    def find(cls, pretrained: object) -> "VGGWeights":
        if isinstance(pretrained, str) and (pretrained in ALIASES or pretrained in PREPROCESSING):
            return cls(ALIASES.get(pretrained, pretrained))
        if isinstance(pretrained, str | os.PathLike):
            path = Path(pretrained).expanduser()
            if path.is_file():
                return cls(path, _by_layer(_read(path)))
            if path.is_dir() or len(path.parts) > 1 or path.suffix in (".pth", ".safetensors"):
                raise UserError(
                    f"There is no file of weights at {path}. Give pretrained the path of VGG-16's "
                    ".pth or .safetensors file, or a name such as vgg16_bn to download it."
                )
        error = unknown_choice("pretrained weights", pretrained, [*ALIASES, *PREPROCESSING])
        raise UserError(f"{error} Or give the path of a .pth or .safetensors file.")

    @torch.no_grad()
    def load_into(self, model: nn.Module) -> None:
        """Make the encoder, and fc6 and fc7 where the model has them, compute VGG's features."""
        layers = _by_layer(_download(str(self.origin))) if self.layers is None else self.layers
        encoder = model.get_submodule("encoder").modules()
        blocks = [each for each in encoder if isinstance(each, ConvBlock | PlainBlock)]
        for block, (conv, norm) in zip(blocks, self._convolutions(layers), strict=True):
            if block is blocks[0] and conv["weight"].shape[1] == 3:
                bands, reverse = block.conv.in_channels, reverses_bands(model)
                conv = conv | {"weight": adapted_filters(conv["weight"], bands, reverse)}
            if conv["weight"].shape != block.conv.weight.shape:
                raise UserError(
                    f"{self.origin} has a convolution shaped {tuple(conv['weight'].shape)} where "
                    f"the model has {tuple(block.conv.weight.shape)}. VGG-16 needs width=1."
                )
            _copy(block, conv, norm)
        if hasattr(model, "fc6"):
            self._load_fully_connected(model, layers)

    def _convolutions(self, layers: dict[str, Layer]) -> list[tuple[Layer, Layer | None]]:
        """Each convolution with the BatchNorm that follows it, if one does."""
        numbered = {
            int(match[1]): layer
            for name, layer in layers.items()
            if (match := re.fullmatch(r"(?:features\.)?(\d+)", name)) and "weight" in layer
        }
        found = [
            (layer, numbered.get(number + 1))
            for number, layer in sorted(numbered.items())
            if layer["weight"].dim() == 4
        ]
        expected = sum(map(len, VGG16))
        if len(found) != expected:
            raise UserError(
                f"{self.origin} is not VGG-16: it has {len(found)} convolutions named "
                f"features.N.weight, not {expected}. Use the state dict of torchvision's vgg16 or "
                "vgg16_bn. To start from an unpoolx checkpoint, pass it as init= instead."
            )
        for conv, norm in found:
            channels = conv["weight"].shape[:1]
            vectors = [conv["bias"]] if "bias" in conv else []
            if norm is not None:
                names = ("weight", "bias", "running_mean", "running_var")
                vectors += [norm.get(name, torch.empty(0)) for name in names]
            if any(vector.shape != channels for vector in vectors) or not all(
                tensor.isfinite().all() for tensor in (conv["weight"], *vectors)
            ):
                raise UserError(
                    f"{self.origin} is damaged: some of its tensors are missing, misshapen or not "
                    "finite. Download it again, or save the whole state_dict()."
                )
        return found

    def _load_fully_connected(self, model: nn.Module, layers: dict[str, Layer]) -> None:
        pairs = []
        for name, spellings in FULLY_CONNECTED.items():
            block = getattr(model, name)
            layer = next((layers[key] for key in spellings if key in layers), {})
            weight = layer.get("weight")
            # torchvision's IMAGENET1K_FEATURES fills these layers with NaN.
            if weight is None or weight.sum().isnan():
                reason = "has none"
            elif weight.flatten(1).shape != block.conv.weight.flatten(1).shape:
                reason = "has them at another width"
            else:
                pairs.append((block, layer))
                continue
            warnings.warn(f"fc6 and fc7 start at random: {self.origin} {reason}.", stacklevel=4)
            return
        for block, layer in pairs:
            _copy(block, layer, None)


def _has_caffe_keys(layers: dict[str, Layer]) -> bool:
    """Whether fc6 and fc7 each follow a dropout, and are not BatchNorm after a linear layer."""
    return {"classifier.1", "classifier.4"} <= layers.keys() and "classifier.0" not in layers


def _download(name: str) -> Any:
    from torchvision.models import get_weight  # slow to import, and only needed here

    url = get_weight(name).url
    try:
        return torch.hub.load_state_dict_from_url(
            url, map_location="cpu", check_hash=True, weights_only=True
        )
    except Exception as error:  # the network, the hash check and unpickling each have their own
        cached = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
        raise UserError(
            f"Could not get {name}: {error}\nDownload {url} by other means, then put it at "
            f"{cached} or pass model.pretrained=FILE. To train from random weights, give "
            "`unpoolx train` model.pretrained=null."
        ) from error


def _read(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can raise nearly anything
        if path.stat().st_size and tarfile.is_tarfile(path):
            raise UserError(
                f"{path} is in torch's old tar format, which cannot be read without running code "
                "from it. If you trust it, save it again: "
                "torch.save(torch.load(FILE, weights_only=False), NEW_FILE)."
            ) from error
        raise UserError(
            f"Cannot read {path} as weights ({type(error).__name__}). It must be a complete "
            ".safetensors file, or a .pth file of tensors: torch.save(vgg.state_dict(), FILE), "
            "not of the model itself."
        ) from error


def _by_layer(state: Any) -> dict[str, Layer]:
    """Group a state dict by module, without what training scripts and wrappers put around it."""
    if not isinstance(state, Mapping):
        return {}
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(state.get(wrapper), Mapping):
            return _by_layer(state[wrapper])
    layers: dict[str, Layer] = {}
    for key, tensor in state.items():
        if isinstance(tensor, Tensor):
            name = re.sub(r"\b(module|model|_orig_mod)\.", "", str(key))
            layer, _, last = name.rpartition(".")
            layers.setdefault(layer, {})[last] = tensor.float()
    return layers


def _copy(block: ConvBlock | PlainBlock, conv: Layer, norm: Layer | None) -> None:
    """Make `block` compute, in eval mode, what VGG's convolution and BatchNorm do."""
    weight = conv["weight"].reshape(block.conv.weight.shape)
    ones, zeros = weight.new_ones(len(weight)), weight.new_zeros(len(weight))
    bias = conv.get("bias", zeros)
    scale, shift, mean, variance = ones, zeros, zeros, ones
    if norm is not None:
        scale, shift, mean = norm["weight"], norm["bias"], norm["running_mean"]
        variance = norm["running_var"] + VGG_EPS

    if (ours := batch_norm_of(block)) is not None:
        assert ours.running_mean is not None and ours.running_var is not None
        ours.weight.copy_(scale)
        ours.bias.copy_(shift)
        ours.running_mean.copy_(mean)
        ours.running_var.copy_(variance - ours.eps)
    elif norm is not None:
        gain = scale * variance.rsqrt()
        weight, bias = weight * gain.view(-1, 1, 1, 1), (bias - mean) * gain + shift
    assert block.conv.bias is not None
    block.conv.weight.copy_(weight)
    block.conv.bias.copy_(bias)
