"""Static int8 quantisation of an ONNX model, by ONNX Runtime's quantiser."""

import logging
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from torch import Tensor

# The poolings and slices that find the switches must keep the scale of the map that they read,
# or a block's maximum would equal none of its cells. The masks made from them stay in float32.
OPERATORS = ["Conv", "ConvTranspose", "Add", "Relu", "MaxPool", "Slice"]


def to_int8(content: bytes, batches: Iterable[Mapping[str, Tensor]]) -> bytes:
    """Weights get a scale for each channel, and maps one scale from their range on `batches`."""
    from onnxruntime.quantization import QuantType, quantize_static

    feeds = ({name: tensor.numpy() for name, tensor in batch.items()} for batch in batches)
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float32.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(content)
        # It advises preprocessing, which this graph has had. Our warnings about images still show.
        level = logging.root.level
        logging.root.setLevel(logging.ERROR)
        try:
            quantize_static(
                source,
                result,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                op_types_to_quantize=OPERATORS,
                nodes_to_exclude=_outside_the_network(onnx.load_from_string(content).graph),
                per_channel=True,
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                extra_options={"CalibMovingAverage": True},
            )
        finally:
            logging.root.setLevel(level)
        model = onnx.load(result)
    _compare_with_half_a_step(model.graph)
    # The quantiser declares domains that the graph does not use, and converters refuse them.
    (standard,) = (each.version for each in model.opset_import if not each.domain)
    del model.opset_import[:]
    model.opset_import.add(domain="", version=standard)
    return model.SerializeToString()


def _outside_the_network(graph: onnx.GraphProto) -> list[str]:
    """The nodes that lie between no two convolutions, and sums of anything but two maps.

    They resize, flip or hold coordinates, which would be clipped to their range in calibration.
    """
    convolutions = [node for node in graph.node if node.op_type.startswith("Conv")]
    after = {node.output[0] for node in convolutions}
    before = {node.input[0] for node in convolutions}
    for node in graph.node:
        if node.op_type != "Shape" and after.intersection(node.input):
            after.update(node.output)
    for node in reversed(graph.node):
        if node.op_type != "Shape" and before.intersection(node.output):
            before.update(node.input)
    between = (after & before) | {node.output[0] for node in convolutions}
    return [
        node.name
        for node in graph.node
        if node.output[0] not in between or (node.op_type == "Add" and set(node.input) - after)
    ]


def _compare_with_half_a_step(graph: onnx.GraphProto) -> None:
    """Let a cell be below its block's maximum only if it is half a quantisation step below.

    OpenVINO fuses the dequantisation into the subtraction, and equal values then differ by a
    rounding error, which would move the switch.
    """
    makers = {node.output[0]: node for node in graph.node}
    constants = {each.name: each for each in graph.initializer}
    rounded = {node.input[0] for node in graph.node if node.op_type in ("Ceil", "Neg")}
    for place, clip in reversed(list(enumerate(graph.node))):
        difference = makers.get(clip.input[0])
        if clip.op_type != "Clip" or clip.output[0] not in rounded or difference is None:
            continue
        maxima = makers.get(difference.input[0])
        if difference.op_type == "Sub" and maxima and maxima.op_type == "DequantizeLinear":
            step, name = onnx.numpy_helper.to_array(constants[maxima.input[1]]), clip.name
            half = np.asarray(step / 2, np.float32)
            graph.initializer.append(onnx.numpy_helper.from_array(half, f"{name}_half_step"))
            inputs, clip.input[0] = [clip.input[0], f"{name}_half_step"], f"{name}_margin"
            graph.node.insert(place, onnx.helper.make_node("Sub", inputs, [clip.input[0]]))
