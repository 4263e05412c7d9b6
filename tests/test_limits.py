"""Every count and size in the configs has a limit, which is checked and is in the manual."""

import functools
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf

from unpoolx import configs, data, tasks
from unpoolx.data.augment import Augmentation
from unpoolx.engine import batches
from unpoolx.engine.distributed import DistributedContext
from unpoolx.errors import UserError
from unpoolx.limits import LIMITS
from unpoolx.settings import check_limits

CONFIGS = Path(configs.__file__).parent
# Numbers that decide neither time nor memory, by key or by section. Their ranges are checked where
# they are used. A new key belongs here or in LIMITS.
OTHER_NUMBERS = {
    *(
        "seed",
        "tolerance",
        "opacity",
        "object",
        "azimuth",
        "elevation",
        "transform",
        "optim",
        "schedule",
    ),
    *("trainer.clip_grad_norm", "data.val_fraction", "data.split_seed", "data.ignore"),
    *("data.test_fraction", "trainer.min_loss_drop"),
    *("augment.brightness", "augment.contrast", "augment.saturation", "augment.gamma"),
    *("model.dropout", "model.stage_dropout", "model.beta", "model.skip_scales"),
    *("task.probability", "task.top_factor"),
    *("task.class_weights", "task.enet_constant", "task.label_seed", "task.input_weight"),
    *("task.intermediate_weight", "task.image_weight", "task.mask_weight", "task.ranges"),
    *("task.augment", "task.ramp", "task.loss_weights", "augment.foreground", "trainer.ema"),
    *("model.stride", "model.streams", "samples"),  # a choice among a few
    *("seeds", "learning_rates"),  # whose number compare limits
}
# Keys whose default, null or auto, does not show that they take no number.
NOT_NUMBERS = {
    *("checkpoint", "input", "out", "run_dir", "resume", "init", "first_stage", "note", "device"),
    *("split", "splits", "sheet", "pretrained", "source", "trainer.device", "trainer.precision"),
    *("model.pretrained", "model.preprocessing", "task.crops", "data.root", "data.sbd_root"),
    "recipe",
    *("data.images", "data.masks", "data.classes", "data.encoding", "data.mask_rotation"),
    *("per_image", "flips", "model.encoder", "models", "decoders", "data.group", "trainer.compile"),
    *("model.decoder_activation", "augment.padding", "data.spec", "data.unannotated", "spec_out"),
    *("predictions", "encoding"),
}


def leaves(section, prefix=""):
    for key, value in section.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def may_be_a_number(value):
    if isinstance(value, list):
        return any(map(may_be_a_number, value))
    return value in (None, "auto") or type(value) in (int, float)


@functools.cache
def numeric_keys():
    """(command, key) for each key of each file. The groups' files have the command ""."""
    found = set()
    for file in CONFIGS.rglob("*.yaml"):
        group = "" if file.parent == CONFIGS else file.parent.name
        is_global = not group or "@package _global_" in file.read_text("utf-8")
        content = OmegaConf.to_container(OmegaConf.load(file))
        for key, value in leaves(content, "" if is_global else f"{group}."):
            if may_be_a_number(value) and not key.startswith("hydra."):
                found.add(("" if group else file.stem, key.replace("first_stage.", "")))
    return found


def test_every_numeric_key_has_a_limit_or_needs_none():
    forgotten = [
        (command, key)
        for command, key in numeric_keys()
        if key not in LIMITS[""] | LIMITS.get(command, {})
        and not {key, key.rpartition(".")[0]} & (OTHER_NUMBERS | NOT_NUMBERS)
    ]
    assert not forgotten
    assert ("", "trainer.batch_size") in numeric_keys()


def chooser(key):
    """The override that gives a train config this key."""
    group, _, name = key.partition(".")
    files = sorted((CONFIGS / group).glob("*.yaml"))
    file = next((each for each in files if f"{name}:" in each.read_text("utf-8")), files[0])
    return f"{group}={file.stem}"


SINGLE = [(command, key) for command in LIMITS for key in LIMITS[command] if " " not in key]


@pytest.mark.parametrize(("command", "key"), SINGLE)
def test_a_command_refuses_one_more_than_the_limit(command, key, refusal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    choice = [] if command else [chooser(key)]
    message = refusal(command or "train", *choice, f"++{key}={LIMITS[command][key] + 1}")
    assert f"{key} is " in message
    assert f"{LIMITS[command][key]:,}" in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"task": {"size": [8, 20_000]}}, "task.size is"),
        ({"model": {"name": "swwae", "maps": [[8], [8, 5000]]}}, "model.maps is"),
        ({"trainer": {"max_epochs": float("inf")}}, "trainer.max_epochs is"),
        ({"trainer": {"batch_size": 4096, "accumulate": 64}}, "size x trainer.accumulate is"),
        (
            {"trainer": {"batch_size": 4096}, "first_stage": {"trainer": {"accumulate": 64}}},
            "trainer.batch_size x first_stage.trainer.accumulate is 4096 x 64",
        ),
        (
            {"model": {"name": "fcn"}, "first_stage": {"first_stage": {"model": {"width": 17}}}},
            "first_stage.first_stage.model.width is",
        ),
        ({"size": [4096, 4096], "batch_size": 2}, "batch_size x size is"),
    ],
)
def test_lists_products_and_first_stages_are_checked(config, named):
    with pytest.raises(UserError, match=named):
        check_limits(config, "export")


def test_the_limit_itself_passes_and_so_does_a_users_own_model():
    for command, key in SINGLE:
        config = OmegaConf.create({"model": {"name": "segnet"}, "data": {"name": "scenes"}})
        OmegaConf.update(config, key, LIMITS[command][key])
        check_limits(config, command)
    check_limits({"model": {"name": "mine", "width": 64}})


def test_a_step_that_cannot_fit_in_memory_is_refused_at_its_first_sample(monkeypatch):
    monkeypatch.setattr(batches, "machine_memory", lambda: 1e9)
    task = tasks.create("segmentation", data.create("scenes"))
    stream = batches.TrainingBatches(
        task, DistributedContext(torch.device("cpu")), 0, range(1), 0, 1024, 128
    )
    with pytest.raises(UserError, match=r"3 GB.*trainer\.batch_size or trainer\.accumulate"):
        next(stream.load(0))


def test_a_zoom_that_makes_a_photo_too_large_is_refused():
    image = torch.zeros(1, dtype=torch.uint8).expand(3, 4000, 6000)
    with pytest.raises(UserError, match=r"augment\.scale.*64000x96000"):
        Augmentation(scale=[16, 16])(image, image[0])


def test_the_manual_has_the_same_table():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text("utf-8")
    section = page.partition("## Config keys")[2].partition("\n## ")[0]
    listed = {}
    for row in [line for line in section.splitlines() if line.startswith("| ")][1:]:
        most, keys = row.split("|")[1:3]
        for key in keys.split("`")[1::2]:
            command, _, rest = key.partition(" ")
            command, key = (command, rest) if command in LIMITS else ("", key)
            listed.setdefault(command, {})[key] = int(most.replace(",", ""))
    assert listed == LIMITS


def test_models_know_their_limits_without_omegaconf():
    code = "import sys, unpoolx; unpoolx.models.names(); assert 'omegaconf' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
