"""timm's encoders under our decoders. The weights here are generated, and reach timm as a file."""

import json

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import unpoolx
from unpoolx import UserError, models, ops, registry
from unpoolx.commands.main import run_command

SMALL = ["model=encoder_decoder", "model.encoder=test_resnet"]


def create(encoder="test_resnet", **more):
    return models.create("encoder_decoder", encoder=encoder, num_classes=4, width=0.25, **more)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*_, **__):
        raise OSError("no connection")

    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", refuse)


def weights_of(name, folder):
    network = timm.create_model(name)
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    save_file(network.state_dict(), file := folder / f"{name}.safetensors")
    return file


@pytest.mark.parametrize(
    ("encoder", "bands", "decoder"),
    [
        ("resnet18", 3, "switch"),
        ("regnety_002", 1, "switch_skip"),
        ("convnext_atto", 5, "switch"),
        *(("test_resnet", 2, decoder) for decoder in registry.names("decoder")),
    ],
)
def test_any_size_and_bands_and_every_weight_learns(encoder, bands, decoder):
    model = create(encoder, in_channels=bands, decoder=decoder)
    logits = model(torch.rand(2, bands, 37, 70))
    assert logits.shape == (2, 4, 37, 70)
    logits.square().mean().backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())
    assert model.eval()(torch.rand(1, bands, 1, 2)).shape == (1, 4, 1, 2)


@pytest.mark.parametrize(
    ("encoder", "decoder", "side"), [("inception_v3", "zero", 97), ("test_vit", "switch", 160)]
)
def test_encoders_without_padding_or_with_one_scale(encoder, decoder, side):
    logits = create(encoder, decoder=decoder).eval()(torch.rand(1, 3, side, side))
    assert logits.shape == (1, 4, side, side)


def test_the_switches_are_those_of_the_map_before_the_stride():
    stage = create().eval().decoder[0]
    conv = stage.project.conv
    deep, fine = torch.rand(1, conv.in_channels, 3, 3), torch.rand(1, conv.out_channels, 6, 6)
    _, indices = torch.nn.functional.max_pool2d(fine, 2, return_indices=True)
    unpooled = torch.nn.functional.max_unpool2d(stage.project(deep), indices, 2)
    torch.testing.assert_close(stage(deep, fine), stage.up.blocks(unpooled))


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "regnety_002"])
def test_it_gives_timms_features_of_timms_own_input(name, tmp_path):
    file = weights_of(name, tmp_path)
    model, image = create(name, pretrained=file).eval(), torch.rand(1, 3, 64, 64)
    theirs = timm.create_model(name).eval()
    theirs.load_state_dict(load_file(file))
    config = timm.data.resolve_model_data_config(theirs)
    mean, std = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = theirs.forward_intermediates((image - mean) / std, intermediates_only=True)[-1]
    found = model.encoder(model.preprocess(image))[-1]
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_it_never_trains_from_random_weights_instead(tiny, refusal, tmp_path):
    def stop(pretrained):
        keys = [*tiny, *SMALL, f"model.pretrained={pretrained}", f"run_dir={tmp_path / 'run'}"]
        return refusal("train", *keys)

    assert "no connection" in stop("true") and "model.pretrained=FILE" in stop("true")
    assert "there is no file" in stop(tmp_path / "gone.pth")
    partial = load_file(file := weights_of("test_resnet", tmp_path))
    save_file({key: value for key, value in partial.items() if "layer3" not in key}, file)
    assert "has no weights for layer3.0.conv1.weight" in stop(file)
    file.write_bytes(file.read_bytes()[:1000])
    assert f"Could not load {file}" in stop(file)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["resnet81", "hf-hub:timm/resnet18.a1_in1k", "resnet18.a9"])
def test_an_unknown_encoder_gets_the_nearest_names(name):
    with pytest.raises(UserError, match=r"nearest names are: resnet18"):
        create(name)


def test_an_encoder_for_one_size_is_refused_before_the_first_step(tiny, refusal, tmp_path):
    keys = [
        *tiny,
        "model=encoder_decoder",
        "model.encoder=vit_tiny_patch16_224",
        f"run_dir={tmp_path / 'run'}",
    ]
    assert "32x48" in refusal("train", *keys) and not (tmp_path / "run").exists()


def test_a_run_needs_its_first_weights_no_more(train, tmp_path):
    file = weights_of("test_resnet", tmp_path)
    run = train(tmp_path / "run", *SMALL, f"model.pretrained={file}", "decoder=switch_skip")
    file.unlink()
    run_command("train", [f"resume={run}", "trainer.max_steps=5"])
    assert json.loads((run / "metrics.json").read_text())["step"] == 5
    assert unpoolx.predict(run, np.zeros((9, 11, 3), np.uint8)).shape == (9, 11)
    keys = ["model=encoder_decoder", "model.pretrained=true", "decoder=switch_skip", "optim.lr=0"]
    tuned = unpoolx.load(train(tmp_path / "tuned", *keys, f"init={run}"))
    torch.testing.assert_close(list(tuned.parameters()), list(unpoolx.load(run).parameters()))


def test_init_does_not_leave_a_pretrained_encoder_random(train, tiny, refusal, tmp_path):
    keys = [*tiny, "model=encoder_decoder", "model.encoder=resnet18", "model.pretrained=true"]
    keys.append(f"run_dir={tmp_path / 'tuned'}")
    other = train(tmp_path / "run", *SMALL, "model.pretrained=false")
    assert "Set model.encoder=test_resnet" in refusal("train", *keys, f"init={other}")
    other = train(tmp_path / "segnet", "model=segnet")
    assert "has none for resnet18" in refusal("train", *keys, f"init={other}")


def test_a_comparison_counts_the_bytes_passed(tiny, tmp_path):
    keys = ["decoders=[zero,switch,switch_skip]", "seeds=[0]", "trainer.max_steps=1"]
    run_command("compare", [*tiny, *SMALL, *keys, f"run_dir={tmp_path}"])
    rows = json.loads((tmp_path / "comparison.json").read_text())["rows"]
    zero, switch, both = (row["costs"]["passed_bytes"] for row in rows)
    assert zero == 0 < switch and both == 65 * switch  # four floats beside each two bits


@pytest.mark.parametrize("join", ["concat", "max"])
def test_switch_skip_joins_as_quicknat_and_fastsurfer_do(join):
    decoder = models.decoders.make_decoder("switch_skip", 3, 2, join=join)
    for parameter in decoder.parameters():
        parameter.data.normal_()
    guide, x = torch.randn(2, 3, 7, 9), torch.randn(2, 3, 4, 5)
    _, indices = torch.nn.functional.max_pool2d(guide, 2, ceil_mode=True, return_indices=True)
    unpooled = torch.nn.functional.max_unpool2d(x, indices, 2, output_size=(7, 9))
    if join == "max":
        expected = torch.maximum(unpooled, guide)
    else:
        weight = torch.cat([decoder.lateral.weight, decoder.deep.weight], 1)
        expected = torch.nn.functional.conv2d(torch.cat([guide, unpooled], 1), weight)
    _, switches = ops.max_pool2d(guide, 2, ceil_mode=True)
    torch.testing.assert_close(decoder(x, switches, guide), expected)


def test_switch_skip_after_soft_pooling():
    soft, hard = (
        models.create("swwae", decoder="switch_skip", maps=[[4]], pooling=each, beta=1e6)
        for each in ("soft", "hard")
    )
    soft.load_state_dict(hard.state_dict())
    image = torch.rand(1, 1, 8, 8)
    torch.testing.assert_close(soft(image), hard(image), rtol=0, atol=1e-4)
