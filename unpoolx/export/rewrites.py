"""Other forms of the same arithmetic, for a runtime that is slow at an operator or lacks it.

Each rule gets onnxscript's builder and a node. It returns the new result, or None to keep the node.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter import RewriteRule

END = 2**31 - 1  # of a slice
# ONNX Runtime keeps the results of these in its blocked layout, and converts for all others.
BLOCKED = {"Conv", "MaxPool", "Relu", "Add"}


def rewrites(op_type: str) -> Callable[[Callable[[Any, Any], Any]], RewriteRule]:
    def pattern(op: Any, x: Any) -> Any:
        return getattr(op, op_type)(x, _allow_other_inputs=True, _outputs=["y"])

    return lambda rule: RewriteRule(pattern, lambda op, y, **_: rule(op, y.producer()))


def _array(value: ir.Value | None) -> Any:
    """The value if it is a constant, else None."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def _constant(op: Any, values: Any, dtype: Any = np.float32) -> ir.Value:
    return op.Constant(value=ir.tensor(np.array(values, dtype, order="C")))


def _kind(value: ir.Value) -> str:
    return node.op_type if (node := value.producer()) else ""


def _settings(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def _channels(value: ir.Value) -> int:
    """Their number if this is a batch of float32 maps and it is fixed, else 0."""
    if value.dtype != ir.DataType.FLOAT or value.shape is None or len(value.shape) != 4:
        return 0
    return channels if isinstance(channels := value.shape[1], int) else 0


def _padding(value: ir.Value, fill: float | None) -> Any:
    """The 2 x axes margins, if `value` is a padding by fixed amounts, with `fill` if given."""
    node = value.producer()
    if node is None or node.op_type != "Pad" or node.inputs[3:]:
        return None
    pads, own = _array(node.inputs[1]), _array(node.inputs[2]) if node.inputs[2:] else 0
    constant = _settings(node).get("mode", "constant") == "constant"
    fits = fill is None or (constant and own == fill)
    return pads.reshape(2, -1) if pads is not None and fits else None


@rewrites("Pad")
def crop_by_slice(op: Any, node: Any) -> Any:
    """Few converters take negative margins."""
    x, pads = node.inputs[0], _padding(node.outputs[0], None)
    if pads is None or pads.min() >= 0:
        return None if pads is None or pads.any() else x
    (axes,) = (pads < 0).any(0).nonzero()
    before, after = pads[:, axes]
    cuts = (-before).clip(0), np.where(after < 0, after, END), axes, np.ones_like(axes)
    if pads.max() > 0:
        added = _constant(op, pads.clip(0).flatten(), np.int64)
        x = op.Pad(x, added, *node.inputs[2:], **_settings(node))
    return op.Slice(x, *(_constant(op, each, np.int64) for each in cuts))


@rewrites("MaxPool")
def padding_into_pooling(op: Any, node: Any) -> Any:
    pads, settings = _padding(node.inputs[0], -np.inf), _settings(node)
    if pads is None or any(settings.get("pads", ())) or settings.get("ceil_mode"):
        return None
    if node.outputs[1:] or pads[:, :2].any() or (pads[:, 2:] >= settings["kernel_shape"]).any():
        return None
    settings["pads"] = pads[:, 2:].flatten().tolist()
    return op.MaxPool(node.inputs[0].producer().inputs[0], **settings)


@rewrites("BatchNormalization")
def fold_batch_norm(op: Any, node: Any) -> Any:
    """One that follows no single convolution, and so is left by onnxscript's optimiser."""
    x, statistics = node.inputs[0], [_array(value) for value in node.inputs[1:]]
    if not _channels(x) or node.outputs[1:] or any(each is None for each in statistics):
        return None
    weight, bias, mean, variance = statistics
    scale = weight / np.sqrt(variance + _settings(node).get("epsilon", 1e-5))
    return _affine(op, x, scale, bias - mean * scale)


def _affine(op: Any, x: Any, scale: np.ndarray, shift: np.ndarray) -> ir.Value:
    node = x.producer()
    if _kind(x) == "Concat" and _settings(node)["axis"] == 1 and all(map(_channels, node.inputs)):
        cuts = np.cumsum([_channels(part) for part in node.inputs[:-1]], dtype=int)
        parts = zip(node.inputs, np.split(scale, cuts), np.split(shift, cuts), strict=True)
        return op.Concat(*(_affine(op, *part) for part in parts), axis=1)
    if _kind(x) == "Conv" and len(x.uses()) == 1:
        weight, bias, *_ = *map(_array, node.inputs[1:]), 0
        if weight is not None and bias is not None:
            folded = weight * scale.reshape(-1, 1, 1, 1), bias * scale + shift
            return op.Conv(node.inputs[0], *(_constant(op, v) for v in folded), **_settings(node))
    scaled = op.Mul(x, _constant(op, scale[:, None, None]))
    return op.Add(scaled, _constant(op, shift[:, None, None]))


@rewrites("PRelu")
def prelu_by_convolutions(op: Any, node: Any) -> Any:
    """x + (1 - slope) relu(-x), which runs as two fused depthwise convolutions.

    ONNX Runtime's own PRelu is a scalar loop outside the blocked layout: half of ENet's time.
    """
    x, slopes = node.inputs[0], _array(node.inputs[1])
    if slopes is None or not (channels := _channels(node.outputs[0])):
        return None
    ones = np.ones(channels)
    x = x if _kind(x) in BLOCKED else _scaled(op, x, ones)
    return op.Add(_scaled(op, op.Relu(_scaled(op, x, -ones)), ones - slopes.flatten()), x)


@rewrites("Add")
def blocked_shortcut(op: Any, node: Any) -> Any:
    """A sum leaves the blocked layout if a term does, and so would each residual block after it."""
    branch, shortcut = sorted(node.inputs, key=lambda term: _kind(term) != "Conv")
    if _kind(branch) != "Conv" or _kind(shortcut) in {*BLOCKED, ""} or not _channels(shortcut):
        return None
    return op.Add(branch, _scaled(op, shortcut, np.ones(_channels(shortcut))))


def _scaled(op: Any, x: ir.Value, factors: np.ndarray) -> ir.Value:
    weight = _constant(op, factors.reshape(-1, 1, 1, 1))
    return op.Conv(x, weight, kernel_shape=[1, 1], group=len(factors))


@rewrites("ArgMax")
def argmax_by_reductions(op: Any, node: Any) -> Any:
    """OpenVINO sorts to find an ArgMax, which takes nearly as long as all of ENet."""
    scores, settings = node.inputs[0], _settings(node)
    if settings.get("axis") != 1 or not (count := _channels(scores)):
        return None
    axes = _constant(op, [1], np.int64)
    best = op.Cast(op.GreaterOrEqual(scores, op.ReduceMax(scores, axes)), to=ir.DataType.FLOAT)
    ranked = op.Mul(best, _constant(op, np.arange(count, 0, -1)[:, None, None]))
    first = op.ReduceMax(ranked, axes, keepdims=settings.get("keepdims", 1))
    return op.Cast(op.Sub(_constant(op, count), first), to=ir.DataType.INT64)


@rewrites("DepthToSpace")
def pixel_shuffle_order(op: Any, node: Any) -> Any:
    """ncnn has depth-to-space only with the cells of a channel side by side."""
    elements, settings = node.inputs[0], _settings(node)
    if settings.get("mode") == "CRD" or not (channels := _channels(node.outputs[0])):
        return None
    factor = settings["blocksize"]
    groups = op.Reshape(elements, _constant(op, [0, factor**2, channels, -1], np.int64))
    shuffled = op.Transpose(groups, perm=[0, 2, 1, 3])
    fixed = elements.shape is not None and elements.shape.is_static()
    shape = _constant(op, list(elements.shape), np.int64) if fixed else op.Shape(elements)
    return op.DepthToSpace(op.Reshape(shuffled, shape), blocksize=factor, mode="CRD")


def _widened(op: Any, padded: Any) -> ir.Value | None:
    """A convolution that gives `padded`, if that is a map with channels of zeros appended."""
    pads, channels = _padding(padded, 0), _channels(padded)
    if pads is None or not channels or pads.flatten().nonzero()[0].tolist() != [5]:
        return None
    weight = np.eye(channels, channels - pads[1, 1])[..., None, None]
    return op.Conv(padded.producer().inputs[0], _constant(op, weight), kernel_shape=[1, 1])


@rewrites("Pad")
def channel_padding_by_convolution(op: Any, node: Any) -> Any:
    """Core ML pads no channels."""
    return _widened(op, node.outputs[0])


@rewrites("Add")
def padded_shortcut(op: Any, node: Any) -> Any:
    """The same for a term of a sum alone, where it spares two changes of layout."""
    branch, shortcut = sorted(node.inputs, key=lambda term: _kind(term) == "Pad")
    return None if (wide := _widened(op, shortcut)) is None else op.Add(branch, wide)


@rewrites("Ceil")
def ceil_by_floor(op: Any, node: Any) -> Any:
    """NNAPI has only the one, and Core ML only the other."""
    return op.Neg(op.Floor(op.Neg(*node.inputs)))


@rewrites("ConvTranspose")
def subpixel_convolution(op: Any, node: Any) -> Any:
    """A transposed convolution, which NNAPI lacks, as a convolution and depth-to-space.

    Each cell of an output block gets its own kernel, of the taps that reach it.
    """
    settings, (weight, *biases) = _settings(node), map(_array, node.inputs[1:])
    if any(each is None for each in (weight, *biases)) or not _channels(node.outputs[0]):
        return None
    stride, other_stride = settings["strides"]
    if settings["group"] != 1 or set(settings["dilations"]) != {1} or stride != other_stride:
        return None
    befores, afters, margins = [], [], [(0, 0), (0, 0)]
    for axis in (0, 1):
        size, (start, end) = weight.shape[2 + axis], settings["pads"][axis::2]
        extra_blocks, rest = divmod(size - start - end + settings["output_padding"][axis], stride)
        # Shift the kernel until its blocks are the output's, and round it up to whole blocks.
        lead = -start % stride
        margins.append((lead, -(size + lead) % stride))
        skipped = (start + lead) // stride
        befores.append((size + sum(margins[-1])) // stride - 1 - skipped)
        afters.append(skipped + extra_blocks - 1)
        if rest or min(befores + afters) < 0:
            return None
    weight = np.pad(weight, margins)
    inputs, _, rows, columns = weight.shape
    shape = [rows // stride, columns // stride]
    blocks = weight.reshape(inputs, -1, shape[0], stride, shape[1], stride)
    kernels = blocks.transpose(3, 5, 1, 0, 2, 4).reshape(-1, inputs, *shape)[..., ::-1, ::-1]
    constants = [_constant(op, v) for v in (kernels, *(np.tile(b, stride**2) for b in biases))]
    elements = op.Conv(node.inputs[0], *constants, kernel_shape=shape, pads=befores + afters)
    return op.DepthToSpace(elements, blocksize=stride, mode="DCR")


COMMON = (crop_by_slice, padding_into_pooling, fold_batch_norm)
TUNING: dict[str, Sequence[RewriteRule]] = {
    "onnxruntime": (padded_shortcut, prelu_by_convolutions, blocked_shortcut),
    "openvino": (padded_shortcut, argmax_by_reductions),
    "ncnn": (pixel_shuffle_order,),
    "coreml": (channel_padding_by_convolution,),
    "nnapi": (ceil_by_floor, subpixel_convolution),
    "other": (),
}
