import json
import logging
import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import hydra
import numpy as np
import pytest
import torch
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf
from PIL import Image

import unpoolx
from unpoolx.commands.main import run_command
from unpoolx.engine.train_step import TrainStep


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_same_weights(*runs):
    torch.testing.assert_close(*(unpoolx.load(run).state_dict() for run in runs), rtol=0, atol=0)


def process_settings():
    handlers = [signal.getsignal(kind) for kind in (signal.SIGINT, signal.SIGTERM)]
    generator = torch.get_rng_state().tolist()
    torchs = generator, torch.is_grad_enabled(), torch.get_num_threads()
    return (
        dict(os.environ),
        Path.cwd(),
        list(sys.argv),
        list(logging.root.handlers),
        handlers,
        torchs,
    )


def test_calls_give_what_the_commands_do_and_leave_the_process_alone(tiny_keys, finished_run):
    with torch.no_grad():
        before = process_settings()
        runs = [unpoolx.train(**tiny_keys) for _ in range(2)]
        scores = unpoolx.evaluate(runs[0].best, split="val", task={"size": [16, 24]})
        unpoolx.predict(runs[0].best, torch.zeros(3, 8, 8))
        assert process_settings() == before
    assert runs[0].folder != runs[1].folder
    for run in runs:
        assert_same_weights(run.best, finished_run)
        assert run.finished and run.best == run.folder / "best.pt"
        assert run.scores == json.loads((finished_run / "metrics.json").read_text())["best"]
    run_command(
        "eval", [f"checkpoint={finished_run}", "split=val", "task.size=[16,24]", "out=a.json"]
    )
    assert scores == json.loads(Path("a.json").read_text())
    names = [each["name"] for each in scores["classes"]]
    assert unpoolx.load(runs[0].best).class_names == names


def test_it_works_inside_another_hydra_app(tiny_keys, finished_run, monkeypatch):
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", dict(store.repo))
    store.store("train", {"steps": 4, "trainer": tiny_keys["trainer"] | {"max_steps": "${steps}"}})
    monkeypatch.setattr(sys, "argv", ["app", "hydra/job_logging=none", "hydra/hydra_logging=none"])

    @hydra.main(str(Path.cwd()), "train", version_base="1.2")
    def app(config):
        unpoolx.train(**tiny_keys | {"trainer": config.trainer}, run_dir="run")
        assert hydra.compose("train", ["steps=5"]).trainer.max_steps == 5
        assert str(hydra.version.getbase()) == "1.2"

    app()
    assert_same_weights("run", finished_run)


def test_text_and_paths_stay_what_they_are(tiny_keys):
    text = r"""it's "a", [b]=${oc.env:HOME} \${c} é\\"""
    keys = tiny_keys | {"trainer": tiny_keys["trainer"] | {"max_minutes": 1e-9}}
    stopped = unpoolx.train(**keys, run_dir=Path(text), note=text, seed=np.int64(3))
    assert (stopped.folder, stopped.finished) == (Path(text), False)
    assert unpoolx.train(resume=stopped.folder, trainer={"max_minutes": None}).finished
    config = OmegaConf.load(Path(text, "config.yaml"))
    assert (config.note, config.seed) == (text, 3)


def test_recipes_stages_and_a_losss_arguments(tiny_keys):
    unpoolx.register("loss", "scaled")(lambda logits, target, by=1: by * logits.square().mean())
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/slow.yaml").write_text("# @package _global_\noptim: {lr: 0.25}")
    stage = {"trainer": {"max_steps": 1}, "task": {"loss": {"by": 0}}}
    run = unpoolx.train(
        **tiny_keys,
        config_dir="mine",
        experiment="slow",
        task={"loss": "scaled"},
        first_stage=stage,
    )
    first = torch.load(run.folder / "first_stage" / "last.pt")["training"]
    assert (first["config"]["optim"]["lr"], first["progress"]["step"]) == (0.25, 1)
    assert first["progress"]["history"][0]["train_loss"] == 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"model": "segent"}, "Did you mean 'segnet'"),
        ({"traner": {"max_steps": 1}}, "Did you mean 'trainer'"),
        ({"optim": {"rl": 1}}, "Unknown optim key 'rl'"),
        ({"sed": 1}, "Did you mean 'seed'"),
        ({"model": torch.nn.ReLU()}, "unpoolx.register"),
        ({"resume": "nowhere"}, "no config.yaml"),
    ],
)
def test_a_mistake_raises_and_leaves_nothing(tiny_keys, mistake, message):
    with pytest.raises(unpoolx.UserError, match=message):
        unpoolx.train(**tiny_keys | mistake)
    assert not list(Path().iterdir())


def test_ctrl_c_saves_and_then_interrupts(tiny_keys, monkeypatch, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # nohup ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    step = TrainStep.__call__
    monkeypatch.setattr(TrainStep, "__call__", lambda *a: signal.raise_signal(2) or step(*a))
    with pytest.raises(KeyboardInterrupt):
        unpoolx.train(**tiny_keys, run_dir="run")
    assert torch.load("run/last.pt")["step"] == 1


def test_running_out_of_memory_keeps_its_type_and_names_the_keys(tiny_keys, monkeypatch):
    monkeypatch.setattr(TrainStep, "__call__", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(RuntimeError, match=r"Lower trainer\.batch_size"):
        unpoolx.train(**tiny_keys)


def test_every_form_of_an_image_gives_the_commands_mask(finished_run):
    tensor = unpoolx.data.create("scenes", size=[33, 47]).split("val").image(0)
    array = tensor.permute(1, 2, 0).numpy()
    Path("photos").mkdir()
    Image.fromarray(array).save("photos/a.png")
    out = unpoolx.predict(finished_run, "photos", out="masks")
    expected = np.array(Image.open(out / "a.png"))
    assert len(np.unique(expected)) > 1
    forms = [Path("photos/a.png"), Image.open("photos/a.png"), array, array / 255, tensor / 255]
    masks = unpoolx.predict(finished_run, [*forms, array.astype(np.uint16) * 257])
    masks += [unpoolx.predict(finished_run, "photos/a.png")]
    masks += [unpoolx.predict(finished_run, "photos/*.png")[Path("photos/a.png")]]
    for mask in masks:
        np.testing.assert_array_equal(mask, expected, strict=True)
    assert unpoolx.predict(finished_run, array[::-1, :, 0]).shape == (33, 47)
    assert sorted(map(str, Path().iterdir())) == ["masks", "photos"]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.full((8, 8, 3), 200.0), "brightness scale"),
        (np.zeros((2, 8, 8, 3), np.uint8), "several as a list"),
        (np.zeros((3, 8, 8), np.uint8), "H x W x 3"),
        ("nothing.jpg", "no file or folder"),
        (None, "not NoneType"),
    ],
)
def test_an_image_is_never_guessed_at(finished_run, image, message):
    with pytest.raises(unpoolx.UserError, match=message):
        unpoolx.predict(finished_run, image)


@contextmanager
def default_type(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "setting",
    [
        lambda: default_type(torch.float64),
        lambda: torch.device("meta"),
        lambda: torch.autocast("cpu"),
    ],
    ids=["float64", "device", "autocast"],
)
def test_calls_do_not_depend_on_the_callers_defaults(tiny_keys, finished_run, setting):
    def defaults():
        return torch.get_default_dtype(), torch.empty(0).device, torch.is_autocast_enabled("cpu")

    image = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
    with setting():
        before = defaults()
        run = unpoolx.train(**tiny_keys)
        scores, classes = unpoolx.evaluate(run.best), unpoolx.predict(run.best, image)
        assert defaults() == before
    assert_same_weights(run.best, finished_run)
    assert scores == unpoolx.evaluate(finished_run)
    np.testing.assert_array_equal(classes, unpoolx.predict(finished_run, image))
