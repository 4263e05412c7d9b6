"""The check that `export` runs refuses each kind of wrong file."""

import numpy as np
import onnx
import pytest
import torch

from unpoolx.errors import UserError
from unpoolx.export import export, onnx_file
from unpoolx.export.quantise import to_int8
from unpoolx.export.wrapper import ExportWrapper, Shape


def in_a_tenth(change):
    def spoil(output):
        output[..., -4:] = change(output[..., -4:])
        return output

    return spoil


@pytest.mark.parametrize(
    ("name", "end_to_end", "spoil"),
    [
        ("segnet_basic", False, in_a_tenth(lambda logits: -logits)),
        ("segnet_basic", False, lambda y: y.masked_fill(y == y.amax(1, keepdim=True), torch.inf)),
        ("segnet_basic", False, lambda logits: logits[..., 1:]),
        ("segnet_basic", True, in_a_tenth(lambda classes: classes + 1)),
        ("conv_autoencoder", False, in_a_tenth(lambda image: image + 2 / 255)),
    ],
)
def test_a_wrong_result_is_refused(lively, name, end_to_end, spoil):
    arguments = {"num_classes": 4, "width": 0.06} if name == "segnet_basic" else {}
    wrapper = ExportWrapper(lively(name, **arguments), Shape(), end_to_end)

    def verify(change):
        batches = iter([wrapper.example(1, (16, 40))])
        export._verify(wrapper, lambda _: lambda x: change(wrapper(*x.values())), b"", batches, "")

    verify(lambda output: output)
    with pytest.raises(UserError, match="does not compute what the model does"):
        verify(spoil)


def quantised(text):
    """Of a graph between two convolutions, which pass `x` to `a` and `b` to `y` unchanged."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 18]>
        graph (float[1, 1, 1, W] x) => (float[1, 1, 1, W] y)
        <float[1, 1, 1, 1] w = {{1}}, float zero = {{0}}, float one = {{1}}, int64 last = {{3}}>
        {{ a = Conv(x, w) {text} y = Conv(b, w) }}""")
    for node in model.graph.node:
        node.name = node.output[0]
    return to_int8(model.SerializeToString(), [{"x": torch.linspace(0, 1, 8).view(1, 1, 1, 8)}])


def test_int8_leaves_coordinates_in_floats():
    """As a learnt upsampling adds them to its offsets. Calibration sees only the first few."""
    run = onnx_file.runner(
        quantised("""
        shape = Shape(a) width = Gather(shape, last) end = Cast<to = 1>(width)
        places = Range(zero, end, one) moved = Add(a, places) b = Sub(moved, places)""")
    )
    x = torch.rand(1, 1, 1, 300)
    assert (run({"x": x})[0] - x).abs().max() < 0.02


def test_int8_takes_a_rounding_error_for_a_tie():
    content = quantised("""
        top = MaxPool<kernel_shape = [1, 1]>(a) below = Sub(top, a)
        clipped = Clip(below, zero, one) mask = Ceil(clipped) b = Add(a, mask)""")
    graph = onnx.load_from_string(content).graph
    makers = {node.output[0]: node for node in graph.node}
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    assert np.isclose(constants[makers[makers["clipped"].input[0]].input[1]], 0.5 / 255, rtol=0.02)
