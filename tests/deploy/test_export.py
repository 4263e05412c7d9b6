import json
import logging
import os
import subprocess
import sys
from itertools import product

import onnx
import onnxruntime
import pytest
import torch
from onnxruntime.tools.mobile_helpers.usability_checker import analyze_model
from PIL import Image

import unpoolx
from unpoolx import data, models
from unpoolx.commands import export
from unpoolx.commands.main import run_command
from unpoolx.deploy import onnx_file, operators, program
from unpoolx.deploy.interface import Interface, Shape, as_tuple
from unpoolx.deploy.tuning import RULES
from unpoolx.ops.fused.setting import fusion

SMALL = {
    "bayesian_segnet": {"width": 0.06, "basic": True},
    "conv_autoencoder": {"num_classes": 0, "maps": 3},
    "deconvnet": {"width": 0.06, "fc_channels": 100},
    "enet": {"width": 0.25},
    "fcn": {"width": 0.03},
    "generator": {"width": 0.04, "size": 16},
    "segnet": {"width": 0.06},
    "segnet_basic": {"width": 0.1},
    "swwae": {"maps": [[4], [5, 3]], "pool": [2, 3]},
}
REFUSED = {("fcn", "switch"), ("fcn", "zero"), ("generator", "switch")}
DECODERS = ["switch", "zero", "transpose", "dense_transpose", "nearest", "bilinear"]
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
def enet(small, saved_as, tmp_path_factory):
    return saved_as(tmp_path_factory.mktemp("model") / "best.pt", small("enet"))


@torch.no_grad()
@fusion(False)
def assert_agrees(interface, run, sizes=INPUTS):
    """Nearly every value is the model's. A flipped switch may spoil a few."""
    for batch, size in sizes:
        inputs = interface.example(batch, size)
        outputs = zip(as_tuple(run(inputs)), as_tuple(interface(*inputs.values())), strict=True)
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


def test_every_model_is_covered():
    assert sorted(SMALL) == models.names()


@pytest.mark.parametrize(("name", "more"), CASES, ids=str)
def test_one_onnx_graph_serves_every_size(small, name, more):
    interface = Interface(small(name, **more), Shape())
    content = onnx_file.to_onnx(interface, {}, "onnxruntime")
    assert_common(content)
    assert_agrees(interface, onnx_file.runner(content))


@pytest.mark.parametrize("runtime", ["coreml", "nnapi", "ncnn"])
@pytest.mark.parametrize("decoder", ["zero", "dense_transpose"])
def test_a_tuned_graph_serves_every_size_too(small, runtime, decoder):
    interface = Interface(small("swwae", decoder=decoder), Shape())
    assert_agrees(interface, onnx_file.runner(onnx_file.to_onnx(interface, {}, runtime)))


@pytest.mark.parametrize("runtime", RULES)
def test_each_runtimes_graph_gives_classes_from_bytes(enet, runtime):
    model = unpoolx.load(enet)
    content = onnx_file.to_onnx(Interface(model, Shape(1, (27, 40)), True), {}, runtime)
    assert_common(content)
    kinds = [node.op_type for node in onnx.load_from_string(content).graph.node]
    assert "Shape" not in kinds
    assert ("PRelu" in kinds) == (runtime != "onnxruntime")

    image = torch.randint(256, (1, 27, 40, 3), dtype=torch.uint8)
    (classes,) = onnx_file.runner(content)({"image": image})
    assert classes.dtype == torch.uint8
    assert len(classes.unique()) > 1
    assert (classes == model(image.permute(0, 3, 1, 2) / 255).argmax(1)).float().mean() > 0.99


@pytest.mark.parametrize(("runtime", "part"), [("coreml", "CoreML MLProgram"), ("nnapi", "NNAPI")])
def test_a_phones_accelerator_takes_all_of_enet(enet, tmp_path, caplog, runtime, part):
    interface = Interface(unpoolx.load(enet), Shape(1, (32, 48)))
    (tmp_path / "a.onnx").write_bytes(onnx_file.to_onnx(interface, {}, runtime))
    with caplog.at_level(logging.INFO):
        analyze_model(tmp_path / "a.onnx", logger=logging.getLogger("checker"))
    assert f"Model should perform well with {part} as is: YES" in caplog.text


def test_batch_norm_is_folded_into_the_convolutions(small):
    content = onnx_file.to_onnx(
        Interface(small("segnet", decoder="nearest"), Shape(1, (32, 32))), {}, "other"
    )
    kinds = [node.op_type for node in onnx.load_from_string(content).graph.node]
    assert kinds.count("Conv") == 26
    assert set(kinds[kinds.index("Conv") :]) == {"Conv", "Relu", "MaxPool", "Resize"}


def test_the_command_checks_the_file_and_names_the_classes(enet, tmp_path, capsys):
    out = tmp_path / "new folder" / "enet.onnx"
    run_command("export", [f"checkpoint={enet}", f"out={out}"])
    share = (
        capsys.readouterr().out.partition("logits: ")[2].partition("% of 27,600 pixels agree")[0]
    )
    assert float(share) > 99.5

    session = onnxruntime.InferenceSession(out)
    assert session.get_inputs()[0].shape == ["batch", 3, "height", "width"]
    metadata, saved = session.get_modelmeta().custom_metadata_map, torch.load(enet)["data"]
    assert json.loads(metadata["class_names"]) == saved["class_names"]
    assert json.loads(metadata["class_colours"]) == saved["class_colours"]


def test_a_wrong_graph_is_not_written(enet, tmp_path, refusal, monkeypatch):
    monkeypatch.setitem(operators.TRANSLATIONS, "ceil", operators.TRANSLATIONS["floor"])
    out = tmp_path / "enet.onnx"
    out.write_text("an earlier export")
    assert "nothing was written" in refusal("export", f"checkpoint={enet}", f"out={out}")
    assert out.read_text() == "an earlier export"


@pytest.mark.parametrize("size", ["null", "[32,48]"])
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
    run_command("export", [*paths, f"out={tmp_path / 'a.onnx'}", "batch_size=2"])
    printed = capsys.readouterr().out
    assert "of 1,200 pixels agree with the torch model, on 1 image" in printed
    assert "gives logits: 2 x 4" in printed


@pytest.mark.parametrize(
    ("size", "batch", "pixels"), [((1, 9600), 1, 2400), ((60, 40), 1, 600), ((60, 40), 8, 1200)]
)
def test_a_large_image_is_checked_scaled_down(
    enet, tmp_path, capsys, monkeypatch, size, batch, pixels
):
    monkeypatch.setattr(export, "MAX_IMAGE_PIXELS", 600)
    monkeypatch.setattr(export, "MAX_PIXELS", 1200)
    Image.effect_noise(size, 60).save(tmp_path / "a.png")
    paths = [f"checkpoint={enet}", f"input={tmp_path}", f"out={tmp_path / 'a.onnx'}"]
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
    images = [torch.rand(3, 1, 17, 32), torch.full((1, 1, 20, 5), 0.5)]
    torch.save(images, tmp_path / "images.pt")
    alone = [sys.executable, "-c", LOAD_ALONE]
    assert subprocess.check_output(alone, cwd=tmp_path, text=True).strip() == "swwae"
    for image, result in zip(images, torch.load(tmp_path / "results.pt"), strict=True):
        with fusion(False):
            expected = unpoolx.load(path)(image)
        assert result.isclose(expected, atol=1e-5).float().mean() > 0.98


@pytest.mark.skipif(not os.environ.get("UNPOOLX_TEST_HEAVY"), reason="set UNPOOLX_TEST_HEAVY=1")
@pytest.mark.parametrize(("name", "more"), CASES, ids=str)
def test_one_program_serves_every_size(small, name, more):
    interface = Interface(small(name, **more), Shape())
    assert_agrees(interface, program.runner(program.to_program(interface, {})))


def test_missing_packages_are_named(enet, tmp_path, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, onnx_file.__name__)
    monkeypatch.delattr("unpoolx.deploy.onnx_file")
    message = refusal("export", f"checkpoint={enet}", f"out={tmp_path / 'a.onnx'}")
    assert "pip install onnx onnxruntime" in message


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("out=enet.tflite", "a .onnx or a .pt2"),
        ("runtime=openvion", "Did you mean 'openvino'"),
        ("size=[9000,9000]", "limited to 16,777,216 pixels"),
        ("int8=true out=a.pt2", "int8 is for ONNX"),
        ("runtime=ncnn out=a.pt2", "runtime is for ONNX"),
    ],
)
def test_mistakes(enet, tmp_path, refusal, monkeypatch, mistake, message):
    monkeypatch.chdir(tmp_path)
    assert message in refusal("export", f"checkpoint={enet}", *mistake.split())
    assert not list(tmp_path.iterdir())
