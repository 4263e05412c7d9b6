"""The exported ops against the real ones, bit for bit, on maps that are full of ties."""

import os

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from unpoolx import ops
from unpoolx.errors import UserError
from unpoolx.export import onnx_file, program
from unpoolx.export.quantise import to_int8
from unpoolx.export.wrapper import ExportWrapper, Shape

HEAVY = bool(os.environ.get("UNPOOLX_TEST_HEAVY"))
SIZES = [(1, 8, 8), (3, 7, 10), (2, 12, 9), (1, 5, 5)]


class Custom(nn.Module):
    """A user's model, as far as export is concerned."""

    name, task = "custom", "segmentation"

    def __init__(self, work, *layers):
        super().__init__()
        self.work, self.layers = work, nn.Sequential(*layers)
        self.arguments = {"num_classes": 3}

    def forward(self, image):
        return self.work(self.layers(image))


def interface_of(model, batch=None, size=None):
    wrapper = ExportWrapper(model, Shape(batch, size))
    wrapper.outputs = {"logits": tuple("nchw")}
    return wrapper


def converted(model, batch=None, size=None):
    wrapper = interface_of(model, batch, size)
    return onnx_file.convert(program.capture(wrapper), wrapper)


def running(graph, runtime="other"):
    run = onnx_file.runner(onnx_file.to_onnx(graph, {}, runtime))
    return lambda image: run({"image": image})[0]


def assert_same(run, model, tolerance=0, sizes=SIZES):
    for batch, *size in sizes:
        x = torch.randint(-2, 1, (batch, 3, *size)).float()
        torch.testing.assert_close(run(x), model(x), atol=tolerance, rtol=tolerance)


def assert_exports(work, tolerance=0):
    """The decompositions at fixed sizes, in torch. If HEAVY, the files for any size too."""
    model = Custom(work)
    for batch, *size in SIZES if HEAVY else SIZES[1:3]:
        traced = program.capture(interface_of(model, batch, tuple(size)))
        assert "unpoolx" not in {
            getattr(node.target, "namespace", "") for node in traced.graph.nodes
        }
        assert_same(traced.module(), model, tolerance, [(batch, *size)])
    if HEAVY:
        graph = converted(model)
        assert not any(
            node.op_type.startswith(("Scatter", "GatherE", "GatherN")) for node in graph.graph
        )
        assert_same(running(graph), model, tolerance)
        run = program.runner(program.to_program(program.capture(interface_of(model)), {}))
        assert_same(lambda x: run({"image": x}), model, tolerance)


def test_a_tie_goes_to_the_first_cell_and_a_hair_decides():
    hair = torch.tensor(1.0).nextafter(torch.tensor(2.0))
    x = torch.tensor([[5, 5, 0, 7, 1, 1, 0, 0, 1, 1], [5, 5, 7, 7, 3, 3, 0, 1e-30, hair, 1]])
    where = torch.tensor([[1, 0, 0, 1, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 1, 0, 0, 1, 1, 0]])
    model = Custom(lambda x: ops.max_unpool(*ops.max_pool2d(x, 2)))
    graph = converted(model)
    for runtime in onnx_file.RUNTIMES:
        run = running(graph, runtime)
        assert torch.equal(run(x.repeat(2, 3, 1, 1)), (x * where).repeat(2, 3, 1, 1))
        assert_same(run, model)


GEOMETRIES = [
    {"kernel_size": 2},
    {"kernel_size": 2, "ceil_mode": True},
    {"kernel_size": 2, "padding": "same"},
    {"kernel_size": 2, "padding": 1},
    {"kernel_size": 4, "ceil_mode": True},
    {"kernel_size": (3, 2)},
    {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True},
    {"kernel_size": 3, "stride": 2, "padding": "same"},
    {"kernel_size": 2, "stride": 3, "dilation": 2},
]


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
def test_switches_are_those_of_training(geometry):
    def work(x):
        y, switches = ops.max_pool2d(x, **geometry)
        elsewhere = ops.pool_at(x.flip(1), switches)
        return ops.max_unpool(y + 5, switches) + ops.max_unpool(12 * elsewhere, switches, "mean")

    assert_exports(work)


def test_one_and_three_axes():
    def work(x):
        rows = ops.max_unpool(*ops.max_pool1d(x.flatten(1, 2), 3, 2, 1)).view_as(x)
        return rows + ops.max_unpool(*ops.max_pool3d(x[:, None], 2, ceil_mode=True))[:, 0]

    assert_exports(work)


def test_switches_outlast_a_change_in_place_or_of_layout():
    def work(x):
        x = x + 1
        y, switches = ops.max_pool2d(x, 2)
        x.neg_(), y.add_(3)
        return x + ops.max_unpool(y.contiguous(memory_format=torch.channels_last), switches)

    assert_exports(work)


def test_a_model_may_read_its_switches():
    def work(x):
        y, switches = ops.max_pool2d(x, 2)
        moved = ops.Switches(switches.packed ^ 0b01010101, switches.geometry, switches.channels)
        return ops.max_unpool(y + switches.offsets() + (switches.offsets() >> 1), moved)

    assert_exports(work)
    model = Custom(work)
    assert_same(running(converted(model, 1, (8, 8))), model, sizes=SIZES[:1])


@pytest.mark.parametrize("geometry", GEOMETRIES[4:7], ids=str)
def test_soft_switches(geometry):
    assert_exports(lambda x: ops.soft_unpool(*ops.soft_pool2d(x, **geometry, beta=1.5)), 1e-5)


@pytest.mark.parametrize("factor", [2, (2, 3)])
@pytest.mark.parametrize("unpool", [ops.zero_unpool, ops.nearest_unpool])
def test_unpooling_without_switches(unpool, factor):
    def work(x):
        floor, _ = ops.max_pool2d(x, factor)
        return sum(unpool(y, factor, x.shape) for y in (floor, ops.zero_pool(x, factor)))

    assert_exports(work)


@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize("geometry", [GEOMETRIES[0], *GEOMETRIES[6:8]], ids=str)
def test_average_unpooling(geometry, counted):
    pool, unpool = ops.MaxPool2d(**geometry), ops.AvgUnpool(**geometry, count_include_pad=counted)
    assert_exports(lambda x: unpool(pool(x)[0], x.shape) + unpool(x).mean((2, 3), True), 1e-5)


@pytest.mark.parametrize("grid", [(1, 1), (4, 4), (3, 6)])
def test_adaptive_pooling(grid):
    assert_exports(lambda x: F.adaptive_avg_pool2d(x, grid), 1e-5)


def test_in_int8_each_maximum_still_goes_to_one_cell():
    def work(x):
        pairs = (ops.max_pool2d(x, 2, ceil_mode=ceil_mode) for ceil_mode in (False, True))
        marks = sum(ops.max_unpool(y * 0 + 0.5, switches) for y, switches in pairs)
        return F.conv2d(marks, torch.eye(3)[..., None, None])  # int8 ends at the last convolution

    model, x = Custom(work, nn.Conv2d(3, 3, 1)), torch.rand(2, 3, 20, 20)
    content = to_int8(onnx_file.to_onnx(converted(model), {}, "onnxruntime"), [{"image": x}])
    (chosen,) = onnx_file.runner(content)({"image": x})
    marks = (2 * chosen).round() / 2
    assert (F.avg_pool2d(marks, 2) == 0.25).all()
    assert (marks == model(x)).float().mean() > 0.97

    # A runtime may round the maxima otherwise than the cells that they equal.
    graph = (file := onnx.load_from_string(content)).graph
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(1e-6, np.float32), "error"))
    makers = {node.output[0]: node for node in graph.node}
    place, first = next(
        (place, node)
        for place, node in enumerate(graph.node)
        if node.op_type == "Sub" and makers[node.input[0]].op_type == "DequantizeLinear"
    )
    inputs, first.input[0] = [first.input[0], "error"], "rounded"
    graph.node.insert(place, onnx.helper.make_node("Add", inputs, ["rounded"]))
    assert torch.equal(onnx_file.runner(file.SerializeToString())({"image": x})[0], chosen)


def test_a_negative_size_is_divided_as_in_python():
    model = Custom(lambda x: x[..., : -(-x.shape[3] // 4)] + (-x.shape[2]) % 3)
    assert_same(running(converted(model)), model)


def test_what_torch_cannot_export_is_refused_with_the_cause():
    with pytest.raises(UserError, match=r"size=\[H,W\](?s:.*)data-dependent"):
        program.capture(interface_of(Custom(lambda x: x if x.sum() > 0 else -x)))


def test_layers_that_the_zoo_does_not_use():
    def work(x):
        coarse = F.interpolate(F.avg_pool2d(x, 3, 2, 1), x.shape[-2:], mode="bilinear")
        x = coarse * F.adaptive_avg_pool2d(x, 1).sigmoid() + x.mean((2, 3))[:, :, None, None]
        x = torch.minimum(x, x[:, -1].unsqueeze(1).exp()) - F.silu(x).amin(1, keepdim=True)
        return F.pad(x, (2, -1, -x.shape[2] // 4, 1), mode="replicate")[..., 1::2]

    layers = [
        *(
            nn.BatchNorm2d(3),
            nn.Conv2d(3, 8, 3, padding="same", dilation=(1, 2)),
            nn.PReLU(8),
            nn.ELU(),
        ),
        *(nn.ConvTranspose2d(8, 12, 3, 2, groups=4), nn.BatchNorm2d(12), nn.PReLU(init=1.7)),
        *(nn.PixelShuffle(2), nn.LeakyReLU(0.3), nn.MaxPool2d(3, 2, 1), nn.ReLU6(), nn.Tanh()),
    ]
    model = Custom(work, *layers).requires_grad_(False)
    for values in (*model.parameters(), *model.buffers()):
        if values.dim() == 1:
            values.uniform_(0.2, 1.8)
    graph = converted(model) if HEAVY else converted(model, 3, (7, 10))
    for runtime in onnx_file.RUNTIMES:
        assert_same(running(graph, runtime), model, 1e-4, SIZES if HEAVY else SIZES[1:2])
