"""The Cityscapes model that ENet's authors released for Torch7, as a checkpoint."""

import hashlib
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from unpoolx import data, models, registry
from unpoolx.checkpoints import checkpoint
from unpoolx.checkpoints.checkpoint import Checkpoint
from unpoolx.errors import UserError
from unpoolx.importing import torch7
from unpoolx.importing.torch7 import Table
from unpoolx.models.registry import Model
from unpoolx.tasks.segmentation import Segmentation

# Nothing else in the file shows a changed weight, or whose classes and terms it has.
SHA256 = "8dc0a04a47109b4d526e6dcaef9e60d4ebb90c853dd5fd5bafc882bb68299ecb"
MAX_BYTES = 8 * 2**20
WANTED = "the model-best.net that ENet's authors released for Cityscapes (3.2 MB, Torch7)"
TERMS = (
    "These weights are, or derive from, the Cityscapes model of ENet's authors (Paszke, Chaurasia, "
    "Kim and Culurciello, arXiv 1606.02147), under CC BY-NC 4.0: credit them, and make no "
    "commercial use."
)
OTHER_FORMATS = {
    (b"PK",): "a PyTorch file or another zip archive",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a PyTorch file or another pickle",
    (b"<",): "a web page",
    (b"version https://git-lfs",): "a Git LFS pointer",
}
LAYERS: dict[str, type[nn.Module]] = {
    "SpatialConvolution": nn.Conv2d,
    "SpatialDilatedConvolution": nn.Conv2d,
    "SpatialFullConvolution": nn.ConvTranspose2d,
    "SpatialBatchNormalization": nn.BatchNorm2d,
    "PReLU": nn.PReLU,
    "SpatialDropout": nn.Dropout2d,
}


def convert(path: Path) -> Checkpoint:
    source = data.create("cityscapes")
    with torch.random.fork_rng(devices=[]):
        model = models.create(
            "enet", num_classes=len(source.class_names), decoder_activation="prelu"
        )
    try:
        content = _read(path)
        _fill(model, torch7.parse(content))
        if hashlib.sha256(content).hexdigest() != SHA256:
            raise torch7.Unusable(
                "has ENet's layers but another checksum, so it is damaged or was trained otherwise"
            )
    except torch7.Unusable as error:
        raise UserError(f"{path} {error}. Give {WANTED}.") from None
    task = {"name": "segmentation"} | registry.plain_defaults(registry.keywords_of(Segmentation))
    return checkpoint.describe(model, task, source) | {"terms": TERMS, "source_sha256": SHA256}


def is_imported(saved: Checkpoint) -> bool:
    """Whether `convert` made it. What is fine-tuned from it has only its terms."""
    return saved.get("source_sha256") == SHA256


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise torch7.Unusable("is a folder" if path.is_dir() else "is not a file")
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if not torch7.looks_like_torch7(content):
        known = (name for starts, name in OTHER_FORMATS.items() if content.startswith(starts))
        kind = next(known, "not in Torch7's binary format") if content else "empty"
        raise torch7.Unusable(f"is {kind}")
    if len(content) > MAX_BYTES:
        raise torch7.Unusable(f"is another Torch7 file, of over {MAX_BYTES // 2**20} MiB")
    return content


def _their_layers(network: object) -> Iterator[Table]:
    """Those that have weights or scale their input, in the order of running."""
    waiting, seen = [network], set()
    while waiting:
        layer = waiting.pop()
        if isinstance(layer, Table) and layer not in seen:
            seen.add(layer)
            if isinstance(modules := layer.fields.get("modules"), Table):
                waiting += [modules.fields.get(k) for k in range(len(modules.fields), 0, -1)]
            elif "weight" in layer.fields or layer.kind.endswith("Dropout"):
                yield layer


def _our_layers(model: Model) -> list[tuple[str, nn.Module]]:
    """In the order of theirs, whose blocks have the branch, the shortcut and the activation."""
    blocks: dict[str, list[tuple[str, nn.Module]]] = {}
    for name, layer in model.named_modules():
        if any(isinstance(layer, kind) for kind in LAYERS.values()):
            blocks.setdefault(name.partition(".")[0], []).append((name, layer))
    for name in ("up4", "up5"):
        blocks[name].sort(key=lambda each: (".expand_norm.act" in each[0], ".shortcut" in each[0]))
    return [each for block in blocks.values() for each in block]


@torch.no_grad()
def _fill(model: Model, network: object) -> None:
    before: list[Tensor] = []
    for ours, theirs in zip_longest(_our_layers(model), _their_layers(network)):
        if ours is None or theirs is None:
            raise _another(f"it has {'fewer' if ours else 'more'} layers")
        name, layer = ours
        if not issubclass(type(layer), LAYERS.get(theirs.kind.rpartition(".")[2], ())):
            raise _another(f"it has {theirs.kind[:40]!a} in place of {name}")
        if isinstance(layer, nn.Dropout2d):
            for tensor in before:  # Torch7 scales in testing, and PyTorch in training
                tensor *= 1 - layer.p
        for key, tensor in layer.state_dict().items():
            if tensor.is_floating_point():
                tensor.copy_(_fitting(theirs.fields.get(key), tensor, f"{name}.{key}"))
        before = list(layer.parameters())


def _fitting(theirs: Any, ours: Tensor, name: str) -> Tensor:
    if not isinstance(theirs, Tensor):
        raise _another(f"it lacks {name}")
    shape, is_classifier = list(ours.shape), name.startswith("classifier.")
    outputs = min(1, ours.ndim - 1)
    shape[outputs] += is_classifier  # their first output is "unlabelled", which they never predict
    if list(theirs.shape) != shape:
        raise _another(f"its {name} has the shape {list(theirs.shape)}, not {shape}")
    return theirs.narrow(outputs, int(is_classifier), ours.shape[outputs])


def _another(reason: str) -> torch7.Unusable:
    return torch7.Unusable(f"is a Torch7 file, but another network: {reason}")
