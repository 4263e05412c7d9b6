"""Parts in a user's own files. The examples of docs/extending.md run here as they are written."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import unpoolx
from unpoolx import plugins, registry
from unpoolx.commands.main import run_command
from unpoolx.comparison import costs
from unpoolx.models.decoders import make_decoder

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "extending.md").read_text("utf-8")
DECODER, MODEL, DATA, LOSS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
COMMANDS = [
    shlex.split(line)[1:]
    for line in PAGE.replace("\\\n", "").splitlines()
    if line.startswith("unpoolx ")
]
SHORT = ["trainer.max_steps=2", "trainer.batch_size=2", "trainer.device=cpu"]


@pytest.fixture(autouse=True)
def outside(tmp_path, monkeypatch):
    """A folder outside the checkout, and a registry that forgets what the test adds."""
    for kind in registry._PARTS:
        registry.names(kind)
    monkeypatch.setattr(registry, "_PARTS", {k: dict(v) for k, v in registry._PARTS.items()})
    monkeypatch.setattr(plugins, "files", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def plug(monkeypatch):
    def write(**files):
        for name, text in files.items():
            Path(f"{name}.py").write_text(text)
        monkeypatch.setenv("UNPOOLX_PLUGINS", os.pathsep.join(f"{name}.py" for name in files))

    return write


@pytest.fixture
def cells():
    Path("cells").mkdir()
    for split in ("train", "val"):
        images = np.random.default_rng(0).integers(256, size=(4, 3, 17, 22), dtype=np.uint8)
        np.savez(f"cells/{split}.npz", images=images, masks=images[:, 0] // 128)


def python(*arguments, path=(), **environment):
    path = os.pathsep.join(map(str, [*path, ROOT, *sys.path]))
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": loopback} | environment
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize(("factor", "size"), [(2, (5, 8)), (3, (9, 10))])
def test_carafe_reassembles_as_its_paper_says(plug, factor, size):
    plug(carafe=DECODER)
    carafe, x = make_decoder("carafe", 3, factor), torch.randn(2, 3, 3, 4)
    torch.nn.init.normal_(carafe.encode.weight, std=0.1)
    kernels = F.pixel_shuffle(carafe.encode(carafe.compress(x)), factor).softmax(1)
    padded, expected = F.pad(x, (2, 2, 2, 2)), torch.zeros(2, 3, *size)
    for i, j in np.ndindex(size):
        patch = padded[..., i // factor : i // factor + 5, j // factor : j // factor + 5]
        expected[..., i, j] = (patch.flatten(2) * kernels[:, None, :, i, j]).sum(2)
    torch.testing.assert_close(carafe.to_size(x, size), expected)


def test_carafe_trains_is_compared_and_exports(plug, tiny, monkeypatch, capsys):
    plug(carafe=DECODER)
    monkeypatch.setattr(costs, "ENOUGH_SECONDS", 0)
    # Tracing for any size takes most of the time.
    fixed = [] if os.environ.get("UNPOOLX_TEST_HEAVY") else ["size=[15,18]", "batch_size=1"]
    for (command, *arguments), more in zip(
        COMMANDS[:3], [tiny, [*tiny, "seeds=[0]"], fixed], strict=True
    ):
        run_command(command, [*arguments, *more])
    trained = unpoolx.load("runs/carafe")
    torch.manual_seed(0)
    starts = unpoolx.models.create(trained.name, **trained.arguments).decoder
    for stage, start in zip(trained.decoder, starts, strict=True):
        assert stage.decoder.kernel == 3
        assert 0 < (stage.decoder.compress.weight - start.decoder.compress.weight).abs().max() < 0.1
    switch, carafe = json.loads(Path("runs/compared/comparison.json").read_text())["rows"]
    added = carafe["costs"]["parameters"] - switch["costs"]["parameters"]
    assert added == 4 * (64 * (8 + 1) + 100 * (64 * 9 + 1))
    assert "agree with the torch model" in capsys.readouterr().out
    assert Path("carafe.onnx").exists()


def test_the_model_the_set_and_the_loss_serve_every_command(plug, cells, refusal):
    plug(json=MODEL, random=DATA, torch=LOSS)  # none may hide the module of its name
    run_command("train", [*COMMANDS[3][1:], *SHORT, "trainer.max_minutes=1e-9"])
    run_command("train", ["resume=runs/cells", "task.loss.amount=0.3"])
    saved = torch.load("runs/cells/last.pt", weights_only=True)
    assert saved["model"] == {"name": "small", "arguments": {"num_classes": 2, "channels": 8}}
    assert (saved["step"], saved["task"]["arguments"]["loss"]["amount"]) == (2, 0.3)

    assert unpoolx.evaluate("runs/cells", split="val")["images"] == 4
    image = np.load("cells/val.npz")["images"][0]
    Image.fromarray(image.transpose(1, 2, 0)).save("cell.png")
    run_command("predict", ["checkpoint=runs/cells", "input=cell.png"])
    expected = unpoolx.load("runs/cells")(torch.tensor(image)[None] / 255).argmax(1)[0]
    assert np.mean(np.array(Image.open("predictions/cell.png")) == expected.numpy()) > 0.99

    assert "takes no decoder" in refusal("train", "model=small", "decoder=zero")
    assert "Did you mean 'model.channels'" in refusal("train", "model=small", "model.chanels=1")
    assert "Set data.root=" in refusal("train", "data=cells")


def test_a_model_with_its_own_classes_and_a_frozen_norm_trains_and_exports(plug, cells, capsys):
    class Frozen(torch.nn.Sequential):
        def __init__(self):
            super().__init__(torch.nn.BatchNorm2d(3), torch.nn.Conv2d(3, 2, 1))
            self[0].running_mean.fill_(5)

        def train(self, mode=True):
            super().train(mode)[0].eval()
            return self

    plug(cells=DATA)
    unpoolx.register("model", "frozen")(Frozen)
    run_command("train", ["model=frozen", "data=cells", "data.root=cells", "run_dir=run", *SHORT])
    assert torch.load("run/best.pt")["weights"]["0.running_mean"].tolist() == [5, 5, 5]
    run_command("export", ["checkpoint=run", "out=frozen.pt2"])
    assert "agree with the torch model" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("torch.tensor(self.images[index])", "self.images[index]", "not a ndarray"),
        ("self.images[index])", "self.images[index]) / 255", "not float32 of 3 x 17 x 22"),
        ("self.images[index])", "self.images[index]).movedim(0, 2)", "not uint8 of 17 x 22 x 3"),
        ("self.masks[index])", "self.masks[index])[None]", "not uint8 of 1 x 17 x 22"),
        (
            "self.masks[index])",
            "self.masks[index]) * index",
            "train split holds 2",
        ),
        ("self.masks[index])", "self.masks[index]).long() - 1", "holds -1"),
        ("return self.classifier(", "return None, self.classifier(", "logits, not a tuple"),
    ],
)
def test_mistakes_in_a_set_or_a_model_are_named(plug, cells, refusal, right, wrong, cause):
    plug(small=MODEL.replace(right, wrong), cells=DATA.replace(right, wrong))
    assert cause in refusal("train", "model=small", "data=cells", "data.root=cells", *SHORT)


def test_a_misspelt_section_of_a_first_stage_is_refused():
    with pytest.raises(unpoolx.UserError, match="Did you mean 'trainer'"):
        unpoolx.train(model="enet", first_stage={"trainr": {"max_steps": 1}})


def test_stored_names_import_nothing_and_say_what_is_missing(plug, cells, refusal, monkeypatch):
    plug(small=MODEL, cells=DATA, smoothed=LOSS)
    run_command("train", [*COMMANDS[3][1:], *SHORT])
    monkeypatch.delenv("UNPOOLX_PLUGINS")
    del registry._PARTS["loss"]["smoothed"]
    assert unpoolx.evaluate("runs/cells", split="val")["model"] == "small"
    for kind, name in {"loss": "smoothed", "data": "cells", "model": "small"}.items():
        registry._PARTS[kind].pop(name, None)
        assert re.search(f"'{name}'.*UNPOOLX_PLUGINS", refusal("train", "resume=runs/cells"))
    for command, *more in (["eval"], ["predict", "input=a.png"], ["export"]):
        assert "UNPOOLX_PLUGINS" in refusal(command, "checkpoint=runs/cells", *more)
    assert {"small", "cells", "smoothed"}.isdisjoint(sys.modules)  # though they are on the path


def test_spawned_workers_get_the_sets_of_a_file_and_of_a_notebook(plug, cells):
    plug(small=MODEL, parts=DATA)
    notebook = DATA.replace('"cells"', '"notebook"') + (
        "import multiprocessing, unpoolx.data.shared\n"
        "Cells.cache = unpoolx.data.shared.SharedBytes((4,))\n"
        "for method, name in dict(spawn='cells', forkserver='notebook', fork='cells').items():\n"
        "    multiprocessing.set_start_method(method, force=True)\n"
        "    unpoolx.train(model='small', data={'name': name, 'root': 'cells'}, run_dir=method,\n"
        "                  trainer={'max_steps': 2, 'workers': 1, 'device': 'cpu'})\n"
    )
    python("-c", notebook)
    first, *others = (unpoolx.load(run).state_dict() for run in ("fork", "spawn", "forkserver"))
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)


def test_parts_train_under_torchrun_as_they_do_alone(plug, cells):
    """Weight decay must leave the head that is never called as it is, there too."""
    spare = MODEL.replace("self.pool = ", "self.spare = nn.Linear(2, 2)\n        self.pool = ")
    plug(small=spare, parts=DATA, smoothed=LOSS)
    arguments = [*COMMANDS[3][1:], *SHORT, "optim=sgd", "optim.weight_decay=0.5"]
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    python(*torchrun, "--nproc-per-node=2", "-m", "unpoolx", "train", *arguments)
    run_command("train", [*arguments, "run_dir=alone"])
    torch.testing.assert_close(*(unpoolx.load(run).state_dict() for run in ("runs/cells", "alone")))


def test_modules_and_entry_points_are_loaded_and_a_broken_entry_point_only_warns():
    Path("site/mine-1.dist-info").mkdir(parents=True)
    Path("site/mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    points = "[unpoolx.plugins]\nbroken = not_there\nmine = my_models\n"
    Path("site/mine-1.dist-info/entry_points.txt").write_text(points)
    Path("site/my_models.py").write_text(MODEL)
    Path("site/my_sets.py").write_text(DATA)
    command = ["-m", "unpoolx", "train", "model=small", "data=cells", "--cfg", "job"]
    done = python(*command, path=[Path("site").absolute()], UNPOOLX_PLUGINS="my_sets")
    assert "name: small\n  channels: 16" in done.stdout and "name: cells" in done.stdout
    assert "The plugin not_there failed" in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\n1 / 0", r"bad\.py of UNPOOLX_PLUGINS failed: ZeroDivisionError.*line 2"),
        ("def f(:", r"SyntaxError.*line 1"),
        ("import sys; sys.exit(3)", "SystemExit"),
        ("import unpoolx; unpoolx.register('modle', 'a')", "Did you mean 'model'"),
        (None, r"names bad\.py, which is neither"),
    ],
)
def test_a_broken_plugin_is_named_until_it_is_mended(plug, refusal, text, message):
    plug(bad=text or "")
    if text is None:
        Path("bad.py").unlink()
        plugins._found.discard("bad.py")
    for _ in range(2):
        assert re.search(message, refusal("train"))
    Path("neighbour_of_bad.py").write_text(MODEL)
    plug(bad="import neighbour_of_bad")
    assert "small" in unpoolx.models.names()
    del sys.modules["neighbour_of_bad"]


def test_a_cell_that_runs_again_replaces_its_part_and_its_keys(tiny_keys, recwarn):
    for run, text in enumerate([MODEL, MODEL.replace("channels", "maps")]):
        exec(text, {"__name__": "__main__"})
        keys = tiny_keys | {"model": {"name": "small", ("channels", "maps")[run]: 3 + run}}
        assert unpoolx.load(unpoolx.train(**keys).best).classifier.in_channels == 3 + run
    assert not [each for each in recwarn if "replaces" in str(each.message)]
    with pytest.warns(UserWarning, match="model enet of .*test_plugins.py replaces .*enet.py"):
        unpoolx.register("model", "enet")(lambda: torch.nn.Identity())


def test_arguments_as_researchers_write_them(tiny_keys):
    @unpoolx.register("model", "wrapped")
    def wrapped(**arguments):
        return unpoolx.models.create("segnet_basic", width=1 / 16, **arguments)

    @unpoolx.register("model", "usual")
    def usual(num_classes, decoder="nearest", act=torch.nn.ReLU, size=(1, 1), pretrained=True):
        seen.append((decoder, pretrained))
        return torch.nn.Sequential(torch.nn.Conv2d(3, num_classes, size), act())

    seen = []
    run = unpoolx.train(**tiny_keys | {"model": "wrapped", "decoder": "zero"})
    assert unpoolx.load(run.best).arguments == {"num_classes": 7, "decoder": "zero"}
    unpoolx.load(unpoolx.train(**tiny_keys | {"model": "usual"}).best)
    assert (seen[0], seen[-1]) == (("nearest", True), ("nearest", False))

    unpoolx.register("model", "three")(lambda: torch.nn.Conv2d(3, 3, 1))
    with pytest.raises(unpoolx.UserError, match=r"logits of shape \[1, 7, 32, 48\]"):
        unpoolx.train(**tiny_keys | {"model": "three"}, run_dir="refused")
    assert not Path("refused").exists()


def test_a_users_yaml_takes_the_place_of_the_generated_keys(plug, capsys):
    plug(small=MODEL)
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/small.yaml").write_text("name: small\nchannels: 5\n")
    run_command("train", ["model=small", "--config-dir", "mine", "--cfg", "job", "-p", "model"])
    assert "channels: 5" in capsys.readouterr().out
