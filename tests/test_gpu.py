"""Models and commands on a GPU, against the CPU. The ops' own tests run on both devices."""

import copy
import json

import numpy as np
import pytest
import torch
from PIL import Image

import unpoolx
from unpoolx import models
from unpoolx.commands.main import run_command
from unpoolx.engine import compiling
from unpoolx.engine.train_step import TrainStep

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = "cuda"
ON_GPU = f"trainer.device={GPU}"
SEGMENTERS = ["segnet", "segnet_basic", "bayesian_segnet", "enet", "deconvnet", "fcn", "unet"]


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("name", "decoder"),
    [(name, "switch") for name in ("segnet", "segnet_basic", "enet", "deconvnet")]
    + [("segnet_basic", each) for each in ("zero", "nearest", "bilinear", "transpose")],
)
def test_logits_and_gradients_are_the_cpus(name, decoder, layout):
    # In float64, where rounding flips no switch.
    model = models.create(name, num_classes=5, width=0.25, decoder=decoder).double()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Dropout | torch.nn.Dropout2d):
            layer.p = 0.0
    images, results = torch.rand(3, 3, 67, 80).double(), []
    for device in ("cpu", GPU):
        twin = copy.deepcopy(model).to(device, memory_format=layout)
        logits = twin(images.to(device, memory_format=layout))
        gradients = torch.autograd.grad(logits.square().mean(), list(twin.parameters()))
        results.append([logits, *gradients])
    torch.testing.assert_close(*results, check_device=False, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("precision", ["auto", "float16", "float32"])
@pytest.mark.parametrize("name", SEGMENTERS)
def test_a_segmenter_trains_and_opens_on_the_cpu(train, tmp_path, name, precision):
    train(tmp_path, f"model={name}", ON_GPU, f"trainer.precision={precision}")
    assert 0 < metrics(tmp_path)["history"][-1]["train_loss"] < 10
    logits = unpoolx.load(tmp_path)(torch.rand(1, 3, 32, 48))
    assert logits.device.type == "cpu"
    assert logits.isfinite().all()


@pytest.mark.parametrize("name", ["swwae", "conv_autoencoder", "generator"])
def test_the_other_tasks_learn(tmp_path, name):
    short = ["trainer.max_steps=20", "trainer.validate_every=10", "trainer.workers=0"]
    run_command("train", [f"model={name}", *short, ON_GPU, f"run_dir={tmp_path}"])
    first, second = metrics(tmp_path)["history"]
    assert second["train_loss"] < first["train_loss"]
    if name == "generator":
        run_command("render", [f"checkpoint={tmp_path}", f"out={tmp_path / 'view.png'}"])


@pytest.mark.parametrize("optimiser", ["sgd", "adamw", "soap"])
@pytest.mark.parametrize(("first", "second"), [(GPU, "cpu"), ("cpu", GPU), (GPU, GPU)])
def test_a_run_resumes_on_either_device(train, tmp_path, optimiser, first, second):
    train(tmp_path, f"optim={optimiser}", f"trainer.device={first}", "trainer.max_minutes=1e-9")
    assert metrics(tmp_path)["step"] == 1
    going_on = [f"trainer.device={second}", "trainer.max_minutes=null", "trainer.workers=1"]
    run_command("train", [f"resume={tmp_path}", *going_on])
    assert metrics(tmp_path)["step"] == 4


@pytest.mark.parametrize("name", SEGMENTERS)
def test_a_step_never_waits_for_the_card(train, tmp_path, monkeypatch, name):
    real_step = TrainStep.__call__

    def step(self, batches, number):
        torch.cuda.set_sync_debug_mode("error" if number else "default")  # the first sets things up
        try:
            return real_step(self, batches, number)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(TrainStep, "__call__", step)
    train(tmp_path, f"model={name}", ON_GPU)
    assert metrics(tmp_path)["step"] == 4


@pytest.mark.parametrize("batch_norm", ["recompute", "running"])
def test_a_run_in_cuda_graphs_learns_as_an_eager_one(
    train, tmp_path, monkeypatch, capsys, batch_norm
):
    replays, real_replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(real_replay(g)))
    monkeypatch.setattr(compiling, "MIN_STEPS", 0)
    torch.compiler.reset()
    keys = [ON_GPU, "optim=sgd", "optim.lr=0.01", "trainer.max_steps=60"]
    keys += ["trainer.validate_every=20", f"trainer.batch_norm={batch_norm}"]
    runs = [train(tmp_path / on, *keys, f"trainer.compile={on}") for on in ("auto", "false")]
    assert len(replays) > 60 and "goes on without it" not in capsys.readouterr().out
    compiled, eager = (metrics(run)["history"] for run in runs)
    assert eager[-1]["train_loss"] < 0.8 * eager[0]["train_loss"]
    for ours, theirs in zip(compiled, eager, strict=True):
        assert ours["train_loss"] == pytest.approx(theirs["train_loss"], rel=0.05)
        assert ours["global_accuracy"] == pytest.approx(theirs["global_accuracy"], abs=0.05)


def test_decoders_are_compared(tiny, tmp_path):
    runs = ["decoders=[switch,transpose]", "seeds=[0]", f"run_dir={tmp_path}"]
    run_command("compare", [*tiny, ON_GPU, *runs])
    rows = json.loads((tmp_path / "comparison.json").read_text())["rows"]
    assert [row["costs"]["passed_bytes"] > 0 for row in rows] == [True, False]


@pytest.mark.parametrize("weights", ["own_enet_camvid", "own_segnet_basic_camvid"])
@pytest.mark.parametrize("tile", [1536, 256])
def test_shipped_weights_predict_as_on_the_cpu(tmp_path, weights, tile):
    noise = torch.randint(256, (12, 16, 3), dtype=torch.uint8).numpy()
    Image.fromarray(noise).resize((480, 360), Image.Resampling.BICUBIC).save(tmp_path / "in.png")
    masks = []
    for number, device in enumerate(("cpu", GPU)):
        paths = [f"input={tmp_path / 'in.png'}", f"out={tmp_path / str(number)}"]
        choices = [f"device={device}", f"tile={tile}", "overlay=false"]
        run_command("predict", [f"checkpoint={weights}", *paths, *choices])
        (file,) = (tmp_path / str(number)).glob("*.png")
        masks.append(np.array(Image.open(file)))
    assert len(np.unique(masks[0])) > 1
    assert (masks[0] == masks[1]).mean() > 0.999
