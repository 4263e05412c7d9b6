import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import unpoolx
from unpoolx.commands.main import run_command


@pytest.fixture(scope="module")
def generator(lively, saved_as, tmp_path_factory):
    model = lively("generator", num_classes=4, size=16, width=0.03, channels=1)
    path = tmp_path_factory.mktemp("model") / "best.pt"
    return saved_as(path, model, "toy_chairs", ranges={"zoom": 0.6}, augment=0.5)


@torch.no_grad()
def drawn(path, identity, view, transform=None):
    planes = unpoolx.load(path)(torch.tensor([identity]), torch.tensor([view]), transform)
    image, mask = (255 * plane[0, 0].clamp(0, 1).numpy() for plane in planes)
    assert image.std() > 5
    return image, mask


def test_a_view_of_a_named_object(generator, tmp_path):
    out = tmp_path / "view.png"
    chosen = ["object=Straße", "azimuth=400", "transform.zoom=0.3"]
    run_command("render", [f"checkpoint={generator}", f"out={out}", *chosen])
    image, _ = drawn(generator, 1, [40.0, 20.0], 0.3 * torch.eye(8)[3:4])
    assert np.abs(np.array(Image.open(out)) - image).max() < 1


def test_a_blend_with_its_mask_as_alpha(generator, tmp_path):
    out = tmp_path / "view.png"
    chosen = ["object=[0,3]", "elevation=30", "transparent=true"]
    run_command("render", [f"checkpoint={generator}", f"out={out}", *chosen])
    _, mask = drawn(generator, [0.5, 0, 0, 0.5], [0.0, 30.0])
    assert np.abs(np.array(Image.open(out))[..., 1] - mask).max() < 1


def test_a_turntable_goes_once_round(generator, tmp_path):
    out = tmp_path / "turn.gif"
    run_command("render", [f"checkpoint={generator}", f"out={out}", "frames=15", "object=2"])
    with Image.open(out) as gif:
        assert (gif.n_frames, gif.info["duration"], gif.info["loop"]) == (15, 200, 0)
        gif.seek(14)
        last = np.array(gif.convert("L"))
    assert np.abs(last - drawn(generator, 2, [336.0, 20.0])[0]).max() < 1


def test_a_turn_takes_the_seconds_asked_for(generator, tmp_path):
    run_command("render", [f"checkpoint={generator}", f"out={tmp_path / 'turn.gif'}"])
    with Image.open(tmp_path / "turn.gif") as gif:
        pauses = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert (len(pauses), sum(pauses)) == (36, 3000)


def test_what_training_never_showed_is_not_drawn_in_silence(generator, tmp_path, capsys):
    paths = [f"checkpoint={generator}", f"out={tmp_path / 'view.png'}"]
    run_command("render", [*paths, "elevation=25", "transform.zoom=-0.3"])
    assert "Warning" not in capsys.readouterr().out
    run_command("render", [*paths, "elevation=60", "transform.zoom=-0.4", "transform.hue=0.1"])
    printed = capsys.readouterr().out
    assert "only elevation 20 to 30" in printed
    assert "only transform.zoom -0.3 to 0.3" in printed
    assert "only transform.hue 0," in printed


def test_mistakes(generator, finished_run, tmp_path, refusal, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = f"checkpoint={generator}"
    assert "index from 0 to 3, or a name: sky" in refusal("render", own, "object=4")
    assert "azimuth must be a number" in refusal("render", own, "azimuth=nan")
    assert "a .gif for a turn" in refusal("render", own, f"out={generator}")
    assert "unpoolx predict" in refusal("render", f"checkpoint={finished_run}")
    assert "unpoolx render" in refusal("predict", own, "input=.")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["view.png", "turn.gif"])
def test_only_its_own_picture_is_replaced(generator, tmp_path, refusal, name):
    keys = [f"checkpoint={generator}", f"out={tmp_path / name}", "frames=2"]
    pictures = set()
    for choice in "object=0", "object=1":
        run_command("render", [*keys, choice])
        pictures.add((tmp_path / name).read_bytes())
    assert len(pictures) == 2
    Image.new("L", (3, 3)).save(tmp_path / name)
    assert "render did not write" in refusal("render", *keys)
    assert Image.open(tmp_path / name).size == (3, 3)
