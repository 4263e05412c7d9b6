"""What keeps a run fast: no waits for the device, no subnormals, and the compiler."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from hydra import compose, initialize_config_module
from PIL import Image
from torch.nn.utils import parameters_to_vector
from torchvision.transforms.v2.functional import resize

import unpoolx
from unpoolx import models, registry
from unpoolx.data.images import resized
from unpoolx.engine import compiling
from unpoolx.engine.batches import TrainingBatches
from unpoolx.engine.build import build_model, build_task, resolved
from unpoolx.engine.distributed import DistributedContext
from unpoolx.engine.loop import Trainer
from unpoolx.engine.train_step import TrainStep
from unpoolx.models.segnet_basic import SegNetBasic
from unpoolx.subnormals import flushing_subnormals
from unpoolx.tasks import segmentation, segmentation_scoring

SCENES = ["data.size=[32,32]", "data.train_images=4", "model.width=0.0625"]
DIGITS = ["data.train_images=20"]


@pytest.mark.parametrize(
    "choices",
    [
        ["model=segnet", "optim=sgd", "trainer.clip_grad_norm=1", *SCENES],
        ["model=enet", "trainer.accumulate=2", "task.loss_mean=weights", *SCENES],
        ["model=segnet_basic", "task.loss=own", "task.loss_mean=weights", *SCENES],
        ["model=fcn", "task.loss=[focal,dice,lovasz,{name:tversky,per_image:true}]", *SCENES],
        ["model=swwae", *DIGITS],
        ["model=generator", "model.width=0.0625", "data.size=16"],
    ],
    ids=lambda choices: choices[0],
)
def test_a_step_never_waits_for_the_device(choices, monkeypatch):
    """A meta tensor has no values, so whatever would wait for one raises."""
    registry.names("loss")
    monkeypatch.setitem(registry._PARTS["loss"], "own", lambda x, y: F.cross_entropy(x, y))
    with initialize_config_module("unpoolx.configs", version_base="1.3"):
        config = resolved(compose("train", choices))
    task, world = build_task(config), DistributedContext(torch.device("meta"))
    trainer = Trainer(config, task, build_model(config, task), world)
    batches = TrainingBatches(task, world, 0, range(1), 0, 2, trainer.settings.accumulate).make(0)
    assert all(term.is_meta for term in trainer.train_step(batches, 0).values())


def test_the_loss_is_read_at_logging_steps_and_a_divergence_keeps_its_step(
    tiny, refusal, tmp_path, monkeypatch
):
    real_step, taken = TrainStep.__call__, []

    def step(self, batches, number):
        taken.append(number + 1)
        terms = real_step(self, batches, number)
        return {name: value * torch.nan for name, value in terms.items()} if number == 3 else terms

    monkeypatch.setattr(TrainStep, "__call__", step)
    keys = ["trainer.max_steps=20", "trainer.log_every=10", "trainer.checkpoint_every=3"]
    assert "nan at step 4," in refusal("train", *tiny, *keys, f"run_dir={tmp_path}")
    assert taken[-1] == 6 and torch.load(tmp_path / "last.pt")["step"] == 3


def test_subnormals_are_flushed_on_every_thread_and_only_for_a_while():
    tiny, threads = torch.full((2**20,), 1e-40), torch.get_num_threads()

    def survivors():
        return int((tiny * 0.5).view(torch.int32).count_nonzero())

    torch.set_num_threads(3)
    try:
        assert survivors() == len(tiny)  # which also starts the other threads
        with flushing_subnormals():
            assert survivors() == 0
        assert survivors() == len(tiny)
    finally:
        torch.set_num_threads(threads)


def test_only_the_model_runs_without_subnormals(tiny_keys, tmp_path, monkeypatch):
    def flushes_in(owner, name):
        real, seen = getattr(owner, name), set()

        def noting(*arguments):
            seen.add(sys.float_info.min / 2 == 0)
            return real(*arguments)

        monkeypatch.setattr(owner, name, noting)
        return seen

    model = flushes_in(SegNetBasic, "forward")
    loader = flushes_in(segmentation.Segmentation, "training_sample")
    scores = flushes_in(segmentation_scoring, "boundary_f1")
    run = unpoolx.train(**tiny_keys, run_dir=tmp_path / "run")
    unpoolx.evaluate(run.best, boundary_f1=True)
    unpoolx.predict(run.best, Image.new("RGB", (24, 16)))
    assert (model, loader, scores) == ({True}, {False}, {False})


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that torch.compile captures. They run as they are, which saves building them."""
    captured, real = [], torch.compile

    def backend(graph, _):
        captured.append(graph)
        return graph.forward

    def compile(model, fullgraph=False, **_):
        return real(model, backend=backend, fullgraph=fullgraph)

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", compile)
    return captured


@pytest.mark.parametrize("batch_norm", ["recompute", "running"])
def test_a_compiled_run_has_one_graph_and_the_same_checkpoint(train, tmp_path, graphs, batch_norm):
    """The zero decoder has no switches for rounding to flip."""
    keys = ["decoder=zero", "optim=sgd", "trainer.max_steps=13", f"trainer.batch_norm={batch_norm}"]
    compiled, eager, start = (
        unpoolx.load(
            train(tmp_path / f"{on}{rate}", *keys, f"trainer.compile={on}", f"optim.lr={rate}")
        )
        for on, rate in (("true", 0.001), ("false", 0.001), ("false", 0))
    )
    assert len(graphs) == 1
    ours, theirs, before = (parameters_to_vector(m.parameters()) for m in (compiled, eager, start))
    assert (ours - theirs).norm() < 0.01 * (theirs - before).norm()
    buffers = (dict(model.named_buffers()) for model in (compiled, eager))
    torch.testing.assert_close(*buffers, rtol=0.005, atol=0.005)


def failing(where, calls):
    """A torch.compile whose steps have all their side effects before the failure."""

    def fail(*_):
        calls.append(where)
        raise RuntimeError("no triton")

    def compile(losses, **_):
        def compiled(model, batch):
            calls.append("step")
            terms = losses(model, batch)
            if where == "backward":
                next(model.parameters()).register_hook(lambda g: g if where in calls else fail())
            if (where, len(calls)) in (("forward", 1), ("recording", 2), ("replay", 3)):
                fail()
            return terms

        return fail() if where == "compile" else compiled

    return compile


@pytest.mark.parametrize("where", ["compile", "forward", "backward", "recording", "replay"])
def test_auto_survives_a_failure_with_the_same_results(train, tmp_path, monkeypatch, capsys, where):
    keys = ["model=enet", "trainer.max_steps=17", "trainer.batch_norm=running"]
    monkeypatch.setattr(torch, "compile", failing(where, calls := []))
    monkeypatch.setattr(compiling, "MIN_STEPS", 0)
    monkeypatch.setattr(compiling, "STEADY_STEPS", 1)
    expected = train(tmp_path / "cpu", *keys)
    assert not calls
    monkeypatch.setattr(compiling, "_pays", lambda _: True)
    found = train(tmp_path / "failing", *keys)
    assert calls[-1] == where and calls.count(where) == 1
    assert "goes on without it" in capsys.readouterr().out
    weights = (torch.load(run / "last.pt")["weights"] for run in (found, expected))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_failure_ends_a_run_that_asked_for_the_compiler(train, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "compile", failing("forward", []))
    with pytest.raises(RuntimeError, match="no triton"):
        train(tmp_path, "trainer.compile=true")


def test_each_model_of_a_process_is_compiled(train, tmp_path, graphs):
    with torch._dynamo.config.patch(recompile_limit=1):
        for decoder in "zero", "nearest":
            keys = [f"decoder={decoder}", "trainer.compile=true", "trainer.max_steps=1"]
            train(tmp_path / decoder, *keys)
    assert len(graphs) == 2


def compiles_whole(name, decoder, graphs):
    small = {"swwae": {"maps": [[2]], "channels": 3}, "conv_autoencoder": {"channels": 3}}
    options = small.get(name, {"width": 1 / 32}) | ({"size": 16} if name == "generator" else {})
    try:
        model = models.create(name, decoder=decoder, **options)
    except unpoolx.UserError as error:
        assert f"decoder={decoder}" in str(error)
        return
    inputs = [torch.rand(2, 3, 33, 40)]
    if name == "generator":
        inputs = [torch.tensor([0, 1]), torch.rand(2, 2)]
    torch.compile(model, fullgraph=True)(*inputs)
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("name", "decoder"),
    [("generator", "zero")]
    + [("swwae", each) for each in ("switch", "bilinear", "subpixel", "dysample", "index", "skip")],
)
def test_models_compile_to_one_graph(name, decoder, graphs):
    compiles_whole(name, decoder, graphs)


@pytest.mark.parametrize("decoder", registry.names("decoder"))
@pytest.mark.parametrize("name", models.names())
def test_every_model_compiles_to_one_graph_with_every_decoder(heavy, name, decoder, graphs):
    compiles_whole(name, decoder, graphs)


def test_predict_imports_nothing_slow(tmp_path):
    Image.new("RGB", (24, 16)).save(tmp_path / "a.png")
    keys = ["checkpoint=enet_camvid", f"input={tmp_path}/a.png", f"out={tmp_path}/o", "size=[8,8]"]
    code = (
        f"import sys; from unpoolx.commands.main import run_command; run_command('predict', {keys})"
        "\nprint([m for m in ('torchvision', 'torch._dynamo', 'scipy') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("[]\n")


@pytest.mark.parametrize("size", [(7, 9), (40, 31), (20, 25)])
def test_images_are_resized_as_torchvision_does(size):
    image = torch.randint(256, (3, 20, 25), dtype=torch.uint8)
    torch.testing.assert_close(resized(image, size), resize(image, size), rtol=0, atol=1)
