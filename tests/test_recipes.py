"""Every model config and every recipe composes, and each of its stages takes a step, small."""

import functools
import json
import re
from pathlib import Path

import pytest
import torch
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf, open_dict
from torchvision.models.vgg import cfgs, make_layers

from tests import generated_sets
from unpoolx import configs, data, models, ops
from unpoolx.checkpoints import checkpoint
from unpoolx.commands.main import run_command
from unpoolx.engine.batches import TrainingBatches
from unpoolx.engine.build import build_task
from unpoolx.engine.distributed import DistributedContext
from unpoolx.engine.training import new_trainer
from unpoolx.models import blocks, decoders
from unpoolx.models.generator import Generated
from unpoolx.zoo.rows import ROWS

CONFIGS = Path(configs.__file__).parent
FOR_ANY_DATA = ("small_set", "own_small_set_pretrained", "own_decoders_small_set")
FOR_ANY_NETWORK = (*FOR_ANY_DATA, "own_decoders_camvid_full", "own_table1_camvid")
FOR_ANY_NETWORK += ("own_decoders_furniture", "own_decoders_camvid_resnet18")
TINY_RUN = [
    *("data.size=[16,24]", "data.train_images=4", "data.val_images=2", "data.test_images=2"),
    *("trainer.max_steps=1", "trainer.batch_size=2", "trainer.workers=0"),
]


def choices(group):
    return [f"{group}={file.stem}" for file in sorted((CONFIGS / group).glob("*.yaml"))]


@functools.cache
def composed(*overrides):
    with initialize_config_module("unpoolx.configs", version_base="1.3"):
        return compose("train", list(overrides))


def stages(config):
    """The plain config of each stage, the first one first."""
    if config.first_stage:
        earlier = config.copy()
        with open_dict(earlier):
            earlier.merge_with({"first_stage": None}, config.first_stage)
        yield from stages(earlier)
    yield OmegaConf.to_container(config, resolve=True)


@pytest.fixture(scope="module")
def root_of(tmp_path_factory):
    @functools.cache
    def root_of(name):
        getattr(generated_sets, name)(root := tmp_path_factory.mktemp(name))
        return str(root)

    return root_of


def narrow_vgg():
    return make_layers([n if n == "M" else n // 32 for n in cfgs["D"]]).state_dict()


def shrink(config, root_of):
    model, task, section = config["model"], config["task"], config["data"]
    if data.create(section["name"]).generated:
        section |= {key: 20 for key in section if key.endswith("_images")}
        task |= {"labels": "all"} if task.get("labels") else {}
    else:
        section["root"] = root_of(section["name"])
        section |= {"models": 2} if "models" in section else {}
        section |= {"size": 16} if section["name"] == "furniture" else {}
    if "width" in model:
        model["width"] = 1 / 32
    if task["name"] == "segmentation":
        task["size"], task["crop_size"] = task["size"] and [40, 56], 40
        task["augment"]["crop"] = task["augment"]["crop"] and [32, 32]
    config["trainer"] |= {"batch_size": 3, "accumulate": min(2, config["trainer"]["accumulate"])}


@pytest.mark.filterwarnings("ignore:fc6 and fc7 start at random")
@pytest.mark.parametrize("choice", choices("model") + choices("experiment"))
def test_takes_a_step(choice, root_of, monkeypatch, tmp_path):
    monkeypatch.setenv("UNPOOLX_DATA", str(tmp_path))
    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", lambda *_, **__: narrow_vgg())
    world = DistributedContext(torch.device("cpu"))
    for config in stages(composed(choice)):
        shrink(config, root_of)
        trainer = new_trainer(config, world)
        before = [parameter.clone() for parameter in trainer.model.parameters()]
        settings = trainer.settings
        stream = TrainingBatches(
            trainer.task, world, 0, range(1), 0, settings.batch_size, settings.accumulate
        )
        terms = trainer.train_step(stream.make(0), 0)
        assert 0 < sum(terms.values()) < float("inf")
        after = list(trainer.model.parameters())
        assert all(parameter.isfinite().all() for parameter in after)
        assert not all(map(torch.equal, before, after))


@pytest.mark.parametrize("choice", choices("model"))
def test_a_bare_run_is_offline(choice):
    config = composed(choice)
    assert data.create(config.data.name).generated
    assert not config.model.get("pretrained")


@pytest.mark.parametrize("choice", choices("experiment"))
def test_a_recipe_is_what_its_name_says_and_is_listed(choice):
    name, config = choice.partition("=")[2], composed(choice)
    if name not in FOR_ANY_NETWORK:
        assert name.removeprefix("own_").removeprefix("paper_").startswith(config.model.name)
    if name not in FOR_ANY_DATA:
        assert f"_{config.data.name}" in name
    root = Path(__file__).parents[1]
    files = [*root.glob("docs/*.md"), root / "results" / "README.md"]
    pages = "".join(page.read_text("utf-8") for page in files)
    rows = " ".join(row.command for row in ROWS.values())
    assert re.search(rf"[`=](paper_|own_)?{name}\b", pages + rows)


@pytest.mark.parametrize("recipe", ["segnet_voc", "bayesian_segnet_voc"])
def test_the_voc_recipes_drop_half_before_each_pooling_and_unpooling(recipe):
    section = {**composed(f"experiment={recipe}").model, "pretrained": None, "width": 1 / 32}
    model, calls = models.create(section.pop("name"), **section), []
    for layer in model.modules():
        if isinstance(layer, torch.nn.Dropout | ops.MaxPool2d | ops.MaxUnpool):
            layer.register_forward_hook(lambda layer, *_: calls.append(getattr(layer, "p", None)))
    model(torch.rand(2, 3, 64, 64))
    assert calls == [0.5, None] * 10


def test_table_1s_recipe_takes_its_other_rows():
    config = composed("experiment=segnet_basic_camvid_table1", "model=fcn_basic")
    assert (config.model.variant, config.decoder.name) == ("fcn", "dense_transpose")
    assert (config.model.bias, config.trainer.batch_size, config.optim.lr) == (False, 12, 0.1)


def test_a_bare_run_trains_the_network_that_it_names():
    assert not composed("model=bayesian_segnet").model.basic
    assert composed("model=bayesian_segnet_basic").model.basic


@pytest.mark.parametrize(
    ("recipe", "their_mask_weight"), [("generator_chairs", 0.01), ("generator_chairs_staged", 1)]
)
def test_the_generators_sgd_recipes_have_the_authors_loss_and_stable_biases(
    recipe, their_mask_weight, root_of
):
    for config in stages(composed(f"experiment={recipe}")):
        shrink(config, root_of)
        task = build_task(config)
        batch = task.collate([task.training_sample(0, 0)])
        # Right but for a bias of 1, in the red plane and in the mask.
        output = Generated(batch["image"] + torch.eye(3)[0, :, None, None], batch["mask"] + 1, None)
        terms = task.losses(lambda *_, output=output, **__: output, batch)
        three_copies, optim = 3 * config["data"]["size"] ** 2 / 2, config["optim"]
        assert terms["mask"].item() == pytest.approx(their_mask_weight * three_copies, rel=1e-4)
        curvature = 2 * max(terms.values())  # the loss is curvature x bias^2 / 2
        assert optim["lr"] * optim["bias_lr_factor"] * curvature < 1 + optim["momentum"]


def test_enets_two_stages_are_one_command(tmp_path):
    recipe = ["experiment=paper_enet_camvid", "data=scenes", "optim.lr=1e-6", "schedule.factor=1"]
    run_command("train", [*recipe, *TINY_RUN, "model.width=0.25", f"run_dir={tmp_path}"])
    first, second = (
        checkpoint.read(run / "last.pt") for run in (tmp_path / "first_stage", tmp_path)
    )
    assert [stage["model"]["arguments"]["encoder_only"] for stage in (first, second)] == [
        True,
        False,
    ]
    assert [stage["task"]["arguments"]["label_stride"] for stage in (first, second)] == [8, 1]
    # Adam's first step moves each weight by the rate, so the second stage is one step further.
    moved = second["weights"]["initial.conv.weight"] - first["weights"]["initial.conv.weight"]
    assert moved.abs().median().item() == pytest.approx(1e-6, rel=0.1)
    assert json.loads((tmp_path / "metrics.json").read_text())["test"]["images"] == 2


def test_fcns_three_stages_start_from_vgg_and_keep_its_preprocessing(tmp_path):
    vgg, file, run = narrow_vgg(), tmp_path / "vgg.pth", tmp_path / "run"
    torch.save(vgg, file)
    recipe = ["experiment=fcn8s_voc", "data=scenes", "~data.sbd", f"model.pretrained={file}"]
    small = [*TINY_RUN, "model.width=0.03125", "model.batch_norm=false"]
    with pytest.warns(UserWarning, match="fc6 and fc7"):
        run_command("train", [*recipe, *small, f"run_dir={run}"])
    file.unlink()
    run_command("train", ["model=fcn", *small, f"init={run}", f"run_dir={tmp_path / 'tuned'}"])

    folders = [run / "first_stage" / "first_stage", run / "first_stage", run, tmp_path / "tuned"]
    loaded = [checkpoint.load(folder) for folder in folders]
    assert [model.arguments["stride"] for model in loaded] == [32, 16, 8, 8]
    assert {model.preprocess.name for model in loaded} == {"imagenet"}
    torch.testing.assert_close(loaded[2].encoder[0].blocks[0].conv.weight, vgg["0.weight"])


@pytest.mark.parametrize("decoder", ["switch", "bilinear"])
def test_the_manuals_level_of_blocks_runs(decoder):
    page = (Path(__file__).parents[1] / "docs" / "models.md").read_text("utf-8")
    names = vars(blocks) | vars(decoders) | {"decoder": decoder, "image": torch.rand(2, 3, 5, 7)}
    exec(page.partition("This level takes any")[2].split("```")[1].removeprefix("python"), names)
    assert names["x"].shape == (2, 16, 5, 7)


@pytest.mark.parametrize(("model", "width"), [("unet", 0.25), ("segnet", 0.25), ("enet", 1)])
def test_the_recipe_for_small_sets_narrows_only_the_wide_networks(model, width):
    config = composed("experiment=small_set", "data=crackforest", f"model={model}")
    assert (config.model.name, config.model.width) == (model, width)
    assert config.decoder == composed(f"model={model}").decoder
