import json
import logging
import os
import subprocess
import sys
import zipfile
from itertools import product
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from onnxruntime.tools.mobile_helpers.usability_checker import analyze_model
from PIL import Image
from torch import nn

import unpoolx
from unpoolx import data, models, ops, registry
from unpoolx.commands.main import run_command
from unpoolx.export import decompositions, export, onnx_file, program
from unpoolx.export.wrapper import ExportWrapper, Shape, as_tuple
from unpoolx.ops.fused.setting import fusion

heavy = pytest.mark.skipif(
    not os.environ.get("UNPOOLX_TEST_HEAVY"), reason="set UNPOOLX_TEST_HEAVY=1"
)

SMALL = {
    "bayesian_segnet": {"width": 0.06, "basic": True},
    "conv_autoencoder": {"num_classes": 0, "maps": 3},
    "deconvnet": {"width": 0.06, "fc_channels": 100},
    "encoder_decoder": {"encoder": "test_resnet", "width": 0.1},
    "enet": {"width": 0.25},
    "fcn": {"width": 0.03},
    "generator": {"width": 0.04, "size": 16},
    "segnet": {"width": 0.06},
    "segnet_basic": {"width": 0.1},
    "swwae": {"maps": [[4], [5, 3]], "pool": [2, 3]},
    "unet": {"width": 0.06},
}
REFUSED = {
    ("fcn", "zero"),
    *product(["fcn", "generator"], ["switch", "index", "skip", "switch_skip"]),
}
DECODERS = registry.names("decoder")
CASES = [(name, {"decoder": d}) for name, d in product(SMALL, DECODERS) if (name, d) not in REFUSED]
CASES += [
    ("enet", {"encoder_only": True}),
    ("fcn", {"stride": 32, "batch_norm": True}),
    ("generator", {"streams": 1, "softmax_mask": True, "deep": True}),
    ("segnet_basic", {"variant": "encoder_addition"}),
    ("segnet_basic", {"variant": "single_channel_decoder"}),
    ("segnet_basic", {"variant": "fcn"}),
    ("swwae", {"pooling": "soft", "beta": 5.0}),
    ("swwae", {"reconstruct": False}),
]
UNCOMMON = ("MaxUnpool", "Scatter", "GatherElements", "GatherND", "BatchNorm", "If", "Loop")
INPUTS = [(2, (37, 50)), (1, (32, 64)), (3, (1, 2))]  # each has a flat region


@pytest.fixture(scope="module")
def small(lively):
    return lambda name, **more: lively(name, **{"num_classes": 4} | SMALL[name] | more)


@pytest.fixture(scope="module")
def enet(small):
    """With one block of each kind, since the time of an export goes by its layers."""
    model = small("enet")
    model.stage1, model.stage2, model.stage3 = nn.Identity(), model.stage2[2], nn.Identity()
    model.stage4 = nn.Identity()
    return model


class Plain(nn.Module):
    """A user's model, which knows nothing of `Model`. `between` is set by each test."""

    between = nn.Identity

    def __init__(self, num_classes):
        super().__init__()
        self.conv, self.middle = nn.Conv2d(3, num_classes, 3, padding=1), self.between()

    def forward(self, image):
        return self.middle(self.conv(image))


class Applying(nn.Module):
    def __init__(self, work):
        super().__init__()
        self.work = work

    def forward(self, x):
        return self.work(x)


def unpooled(x):
    return x + 3 * ops.max_unpool(*ops.max_pool2d(x, 2, ceil_mode=True))


@pytest.fixture
def plain(saved_as, tmp_path, monkeypatch):
    """The `checkpoint=` of a registered model: a convolution, and then a function or a layer."""
    monkeypatch.setitem(registry._PARTS["model"], "plain", Plain)

    def write(work=None, layer=None):
        monkeypatch.setattr(Plain, "between", staticmethod(layer or (lambda: Applying(work))))
        return f"checkpoint={saved_as(tmp_path / 'best.pt', models.create('plain', num_classes=4))}"

    return write


def converted(wrapper):
    return onnx_file.convert(program.capture(wrapper), wrapper)


def kinds_in(content):
    return [node.op_type for node in onnx.load_from_string(content).graph.node]


@torch.no_grad()
@fusion(False)
def assert_agrees(wrapper, run, sizes=INPUTS):
    """Nearly every value is the model's. A flipped switch may spoil a few."""
    for batch, size in sizes:
        inputs = wrapper.example(batch, size)
        outputs = zip(as_tuple(run(inputs)), as_tuple(wrapper(*inputs.values())), strict=True)
        for got, expected in outputs:
            assert got.shape == expected.shape
            spread = expected.float().std()
            assert spread > 0 or size == (1, 2)
            assert ((got - expected).abs() <= 1e-3 * spread + 1e-6).float().mean() > 0.98


def assert_common(content):
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    assert [each.domain for each in model.opset_import] == [""]
    for node in model.graph.node:
        assert len(node.output) == 1  # so no MaxPool has indices
        assert not node.op_type.startswith(UNCOMMON)


def holds_a_path(content):
    folders = (Path(module.__file__).parents[1] for module in (unpoolx, torch))
    return any(os.fsencode(folder) in content for folder in folders)


def test_every_model_is_covered():
    assert sorted(SMALL) == models.names()


@pytest.mark.parametrize(
    ("name", "more"),
    [(name, {}) for name in SMALL] + [c for c in CASES if c[0] == "swwae"],
    ids=str,
)
def test_every_model_and_decoder_is_traced(small, name, more):
    wrapper = ExportWrapper(
        small(name, **more), Shape(2, None if name == "generator" else (37, 50))
    )
    module = program.capture(wrapper).module()
    assert_agrees(wrapper, lambda inputs: module(*inputs.values()), INPUTS[:1])


@pytest.mark.parametrize("name", ["enet", "segnet_basic", "generator"])
def test_the_zoo_takes_the_default_export(small, enet, name):
    wrapper = ExportWrapper(enet if name == "enet" else small(name), Shape())
    content = onnx_file.to_onnx(converted(wrapper), {}, "onnxruntime")
    assert_common(content)
    assert_agrees(wrapper, onnx_file.runner(content))


@heavy
@pytest.mark.parametrize(("name", "more"), CASES, ids=str)
def test_one_graph_serves_every_size(small, name, more):
    wrapper = ExportWrapper(small(name, **more), Shape())
    graph = converted(wrapper)
    for runtime in onnx_file.RUNTIMES:
        content = onnx_file.to_onnx(graph, {}, runtime)
        assert_common(content)
        assert_agrees(wrapper, onnx_file.runner(content))


@heavy
@pytest.mark.parametrize(("name", "more"), CASES, ids=str)
def test_one_program_serves_every_size(small, name, more):
    wrapper = ExportWrapper(small(name, **more), Shape())
    assert_agrees(wrapper, program.runner(program.to_program(program.capture(wrapper), {})))


def test_each_runtimes_graph_gives_classes_from_bytes(enet):
    graph = converted(ExportWrapper(enet, Shape(1, (27, 40)), end_to_end=True))
    image = torch.randint(256, (1, 27, 40, 3), dtype=torch.uint8)
    expected = enet(image.permute(0, 3, 1, 2) / 255).argmax(1)
    assert len(expected.unique()) > 1
    for runtime in onnx_file.RUNTIMES:
        content = onnx_file.to_onnx(graph, {}, runtime)
        assert_common(content)
        kinds = kinds_in(content)
        assert "Shape" not in kinds
        assert ("PRelu" in kinds) == (runtime != "onnxruntime")
        assert ("ArgMax" in kinds) == (runtime != "openvino")
        assert (b"DCR" in content) == (runtime != "ncnn")
        (classes,) = onnx_file.runner(content)({"image": image})
        assert classes.dtype == torch.uint8
        assert (classes == expected).float().mean() > 0.99


def test_a_phones_accelerator_takes_all_of_enet(enet, tmp_path, caplog):
    pytest.importorskip("onnxruntime", "1.24")  # in 1.23, Core ML has no Ceil
    graph = converted(ExportWrapper(enet, Shape(1, (32, 48))))
    for runtime, part in {"coreml": "CoreML MLProgram", "nnapi": "NNAPI"}.items():
        (tmp_path / "a.onnx").write_bytes(onnx_file.to_onnx(graph, {}, runtime))
        caplog.clear()
        with caplog.at_level(logging.INFO):
            analyze_model(tmp_path / "a.onnx", logger=logging.getLogger("checker"))
        assert f"Model should perform well with {part} as is: YES" in caplog.text


def test_batch_norm_and_padding_are_folded(small):
    graph = converted(ExportWrapper(small("segnet_basic", decoder="nearest"), Shape(1, (31, 32))))
    kinds = kinds_in(onnx_file.to_onnx(graph, {}, "other"))
    assert kinds.count("Conv") == 9
    assert set(kinds[kinds.index("Conv") :]) - {"Slice"} == {"Conv", "Relu", "MaxPool", "Resize"}


class Modern(nn.Module):
    """Layers that the zoo has no use for, and a hook."""

    def __init__(self):
        super().__init__()
        self.norm = nn.Sequential(nn.GroupNorm(2, 4), nn.GELU())
        self.norm.register_forward_hook(lambda layer, inputs, output: -output)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, x):
        x = F.grid_sample(self.norm(x), x[:, :2].permute(0, 2, 3, 1), align_corners=False)
        x = F.unfold(x, 3, padding=1)[:, ::9].view_as(x)
        queries, keys = (t.flatten(2).transpose(1, 2) for t in (x, F.adaptive_avg_pool2d(x, 3)))
        return x + self.attention(queries, keys, keys)[0].transpose(1, 2).view_as(x)


def test_a_users_model_exports_what_torch_can(plain, tmp_path):
    run_command("export", [plain(layer=Modern), f"out={tmp_path / 'a.onnx'}"])
    image = torch.rand(3, 3, 11, 14)
    (logits,) = onnx_file.runner((tmp_path / "a.onnx").read_bytes())({"image": image})
    torch.testing.assert_close(logits, unpoolx.load(tmp_path / "best.pt")(image), atol=1e-4, rtol=0)


def test_a_model_may_take_only_round_sizes(plain, tmp_path, capsys):
    saved = plain(lambda x: x + F.interpolate(F.max_pool2d(x, 32), scale_factor=32))
    run_command("export", [saved, f"out={tmp_path / 'a.pt2'}"])
    assert "100.000% of 12,288 pixels agree" in capsys.readouterr().out


@pytest.mark.parametrize(
    "usual",
    [
        lambda x: x.shape[3] > 10,
        lambda x: x.shape[2] < 500,
        lambda x: x.shape[0] < 8,
        lambda x: x.shape[2] * x.shape[3] < 1_200_000,
        lambda x: x.shape[3] < 5 * x.shape[2],
    ],
)
def test_a_branch_on_a_size_needs_fixed_sizes(plain, tmp_path, refusal, usual):
    arguments = [plain(lambda x: x if usual(x) else -x), f"out={tmp_path / 'a.pt2'}"]
    assert "size=[H,W]" in refusal("export", *arguments)
    assert not (tmp_path / "a.pt2").exists()


def test_the_command_checks_the_file_and_names_the_classes(plain, tmp_path, capsys):
    out = tmp_path / "new folder" / "a.onnx"
    run_command("export", [plain(unpooled), f"out={out}"])
    share = (
        capsys.readouterr().out.partition("logits: ")[2].partition("% of 27,600 pixels agree")[0]
    )
    assert float(share) > 99.5

    session = onnxruntime.InferenceSession(out)
    assert session.get_inputs()[0].shape == ["batch", 3, "height", "width"]
    assert session.get_outputs()[0].shape == ["batch", 4, "height", "width"]
    assert not holds_a_path(out.read_bytes())
    metadata = session.get_modelmeta().custom_metadata_map
    saved = torch.load(tmp_path / "best.pt")["data"]
    assert json.loads(metadata["class_names"]) == saved["class_names"]
    assert json.loads(metadata["class_colours"]) == saved["class_colours"]


def test_a_wrong_graph_is_not_written(plain, tmp_path, refusal, monkeypatch):
    right = decompositions.block_masks
    monkeypatch.setattr(
        decompositions, "block_masks", lambda *given: [0 * m for m in right(*given)]
    )
    out = tmp_path / "a.pt2"
    export.AUTHOR.write_text(out, "an earlier export")
    message = refusal("export", plain(unpooled), f"out={out}", "size=[8,8]", "batch_size=1")
    assert "does not compute what the model does" in message
    assert out.read_text() == "an earlier export"


@pytest.mark.parametrize("size", [pytest.param("null", marks=heavy), "[32,48]"])
def test_int8_is_calibrated_on_the_training_images(finished_run, tmp_path, capsys, size):
    out = tmp_path / "int8.onnx"
    run_command("export", [f"checkpoint={finished_run}", f"out={out}", "int8=true", f"size={size}"])
    assert "on 10 images in int8" in capsys.readouterr().out
    assert_common(out.read_bytes())
    model = onnx.load(out)
    assert "class_names" in {each.key for each in model.metadata_props}
    kernels = [each for each in model.graph.initializer if each.dims[2:] == [7, 7]]
    assert [each.data_type for each in kernels] == [onnx.TensorProto.INT8] * 8

    image = data.create("scenes", size=[32, 48]).split("test").image(0)[None] / 255
    (logits,) = onnx_file.runner(out.read_bytes())({"image": image})
    pair = torch.stack([logits.flatten(), unpoolx.load(finished_run)(image).flatten()])
    assert pair.corrcoef()[0, 1] > 0.7  # untrained, so each flipped switch shows


def test_an_autoencoder_is_checked_on_the_users_images(small, saved_as, tmp_path, capsys):
    Image.effect_noise((30, 20), 60).save(tmp_path / "a.png")
    paths = [f"checkpoint={saved_as(tmp_path / 'best.pt', small('swwae'))}", f"input={tmp_path}"]
    run_command("export", [*paths, f"out={tmp_path / 'a.onnx'}", "batch_size=2", "size=[20,30]"])
    printed = capsys.readouterr().out
    assert "of 1,200 pixels agree with the torch model, on 1 image" in printed
    assert "gives logits: 2 x 4" in printed


@pytest.mark.parametrize(
    ("size", "batch", "pixels"), [((1, 9600), 1, 2400), ((60, 40), 1, 600), ((60, 40), 8, 1200)]
)
def test_a_large_image_is_checked_scaled_down(
    plain, tmp_path, capsys, monkeypatch, size, batch, pixels
):
    monkeypatch.setattr(export, "MAX_IMAGE_PIXELS", 600)
    monkeypatch.setattr(export, "MAX_PIXELS", 1200)
    monkeypatch.setattr(program, "ROUND_SIZE", (8, 8))
    Image.effect_noise(size, 60).save(tmp_path / "a.png")
    paths = [plain(torch.relu), f"input={tmp_path}", f"out={tmp_path / 'a.pt2'}"]
    run_command("export", [*paths, f"batch_size={batch}"])
    assert f"of {pixels:,} pixels agree" in capsys.readouterr().out


def test_int8_without_the_training_images_names_the_way_out(small, saved_as, tmp_path, refusal):
    path = saved_as(tmp_path / "best.pt", small("enet"), "camvid", {"root": str(tmp_path / "gone")})
    message = refusal("export", f"checkpoint={path}", f"out={tmp_path / 'a.onnx'}", "int8=true")
    assert "data.root" in message
    assert "input=FOLDER" in message


LOAD_ALONE = """
import json, sys
sys.modules["unpoolx"] = None  # importing it now fails
import torch
files = {"metadata.json": ""}
model = torch.export.load("model.pt2", extra_files=files).module()
torch.save([model(image) for image in torch.load("images.pt")], "results.pt")
print(json.loads(files["metadata.json"])["model"])
"""


def test_a_program_runs_without_unpoolx(small, saved_as, tmp_path):
    path = saved_as(tmp_path / "best.pt", small("swwae", num_classes=0))
    run_command("export", [f"checkpoint={path}", f"out={tmp_path / 'model.pt2'}"])
    with zipfile.ZipFile(tmp_path / "model.pt2") as archive:
        assert not any(holds_a_path(archive.read(name)) for name in archive.namelist())
    images = [torch.rand(3, 1, 17, 32), torch.full((1, 1, 20, 5), 0.5), torch.rand(1, 1, 1, 1)]
    torch.save(images, tmp_path / "images.pt")
    alone = [sys.executable, "-c", LOAD_ALONE]
    assert subprocess.check_output(alone, cwd=tmp_path, text=True).strip() == "swwae"
    for image, result in zip(images, torch.load(tmp_path / "results.pt"), strict=True):
        with fusion(False):
            expected = unpoolx.load(path)(image)
        assert result.isclose(expected, atol=1e-5).float().mean() > 0.98


def test_missing_packages_are_named(plain, tmp_path, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, onnx_file.__name__)
    monkeypatch.delattr("unpoolx.export.onnx_file")
    message = refusal("export", plain(), f"out={tmp_path / 'a.onnx'}")
    assert "pip install onnx onnxruntime" in message


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("out=enet.tflite", "a .onnx or a .pt2"),
        ("runtime=openvion", "Did you mean 'openvino'"),
        ("size=[9000,9000]", "limit of 16,777,216"),
        ("int8=true out=a.pt2", "int8 is for ONNX"),
        ("runtime=ncnn out=a.pt2", "runtime is for ONNX"),
    ],
)
def test_mistakes(tmp_path, refusal, monkeypatch, mistake, message):
    monkeypatch.chdir(tmp_path)
    assert message in refusal("export", "checkpoint=enet_camvid", *mistake.split())
    assert not list(tmp_path.iterdir())
