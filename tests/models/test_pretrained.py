"""Loading VGG-16, against torchvision's networks at random weights."""

import tarfile
import urllib.error

import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn
from torchvision.models.vgg import cfgs, make_layers
from torchvision.transforms.functional import normalize

from unpoolx import load, ops
from unpoolx.engine.batch_norm import calibrating
from unpoolx.engine.distributed import DistributedContext
from unpoolx.errors import UserError
from unpoolx.models import create, identity_start
from unpoolx.models.identity_start import start_bottleneck_as_identity

WIDTH = 1 / 16


def randomised(vgg):
    for module in vgg.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_uniform_(module.weight)
            nn.init.uniform_(module.bias, -0.1, 0.1)
        if isinstance(module, nn.BatchNorm2d):
            # Variances this small make the two networks' different eps matter.
            nn.init.uniform_(module.running_var, 1e-5, 4e-5)
            nn.init.uniform_(module.weight, 0.004, 0.008)
            nn.init.uniform_(module.running_mean, -0.2, 0.2)
            nn.init.uniform_(module.bias, -0.2, 0.2)
    return vgg.eval().requires_grad_(False)


def narrow_vgg(batch_norm=False, layout="D"):
    """torchvision's layers and keys, at a sixteenth of the width."""
    vgg = nn.Module()
    vgg.features = make_layers([n if n == "M" else n // 16 for n in cfgs[layout]], batch_norm)
    vgg.classifier = nn.Sequential(
        nn.Linear(32 * 49, 256), nn.ReLU(), nn.Dropout(), nn.Linear(256, 256), nn.ReLU()
    )
    return randomised(vgg)


def saved(state, path):
    (save_file if path.suffix == ".safetensors" else torch.save)(state, path)
    return path


def imagenet(image):
    preset = torchvision.models.VGG16_Weights.IMAGENET1K_V1.transforms()
    return normalize(image, preset.mean, preset.std)


@torch.no_grad()
def features(model, image):
    x = model.eval().preprocess(image)
    for down in model.encoder:
        x, _ = down(x)
    return x


def assert_same(ours, theirs):
    assert theirs.std() > 0
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * theirs.abs().max().item())


@pytest.mark.parametrize("name", ["vgg16", "vgg16_bn"])
def test_torchvisions_own_networks(name, tmp_path):
    with torch.device("meta"):
        vgg = getattr(torchvision.models, name)()
    del vgg.classifier  # 120 million weights that SegNet does not read
    vgg, image = randomised(vgg.to_empty(device="cpu")), torch.rand(1, 3, 32, 64)
    model = create("segnet", pretrained=saved(vgg.state_dict(), tmp_path / "vgg.pth"))
    assert_same(features(model, image), vgg.features(imagenet(image)))


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [("bayesian_segnet", {}), ("deconvnet", {}), ("fcn", {}), ("fcn", {"batch_norm": True})],
)
def test_every_encoder_gives_vggs_features(name, arguments, batch_norm, tmp_path):
    vgg, image = narrow_vgg(batch_norm), torch.rand(1, 3, 224, 224)
    file = saved(vgg.state_dict(), tmp_path / "vgg.safetensors")
    model = create(name, pretrained=str(file), width=WIDTH, **arguments)
    ours, theirs = features(model, image), vgg.features(imagenet(image))
    assert_same(ours, theirs)
    if name != "bayesian_segnet":
        fc7 = model.fc7(model.fc6(ours))
        centre = fc7.shape[-1] // 2
        assert_same(fc7[..., centre, centre], vgg.classifier(theirs.flatten(1)))


def as_timm(state):
    renamed = {key: tensor for key, tensor in state.items() if key.startswith("features")}
    for old, new, shape in (("0", "fc1", (256, 32, 7, 7)), ("3", "fc2", (256, 256, 1, 1))):
        renamed[f"pre_logits.{new}.weight"] = state[f"classifier.{old}.weight"].view(shape)
        renamed[f"pre_logits.{new}.bias"] = state[f"classifier.{old}.bias"]
    return renamed


@pytest.mark.parametrize(
    "as_saved",
    [
        as_timm,
        lambda state: {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in state.items()}},
        lambda state: {k.replace("features.", "features.module."): v for k, v in state.items()},
        lambda state: {k.removeprefix("features."): v.double() for k, v in state.items()},
        lambda state: dict(sorted(state.items())),
    ],
)
def test_files_as_people_save_them(as_saved, tmp_path):
    state, models = narrow_vgg(batch_norm=True).state_dict(), []
    for variant in (state, as_saved(state)):
        torch.manual_seed(0)
        models.append(create("fcn", pretrained=saved(variant, tmp_path / "vgg.pth"), width=WIDTH))
    torch.testing.assert_close(models[1].state_dict(), models[0].state_dict())


def test_arguments_record_the_preprocessing_and_need_no_file(tmp_path):
    file = saved(narrow_vgg().state_dict(), tmp_path / "vgg.pth")
    model, image = create("segnet", pretrained=file, width=WIDTH).eval(), torch.rand(1, 3, 9, 9)
    chosen = create("segnet", pretrained=file, width=WIDTH, preprocessing="bgr_centred")
    assert chosen.arguments["preprocessing"] == "bgr_centred"
    file.unlink()
    assert model.arguments["preprocessing"] == "imagenet"
    again = create(model.name, **model.arguments).eval()
    again.load_state_dict(model.state_dict())
    assert torch.equal(again(image), model(image))


@pytest.mark.parametrize(
    "name",
    [
        "VGG16_Weights.DEFAULT",
        "VGG16_Weights.IMAGENET1K_FEATURES",
        "VGG16_BN_Weights.IMAGENET1K_V1",
    ],
)
def test_named_weights_come_from_the_cache_with_their_own_preprocessing(
    name, tmp_path, monkeypatch
):
    weights, vgg = torchvision.models.get_weight(name), narrow_vgg("BN" in name)
    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", None)
    (tmp_path / "checkpoints").mkdir()
    file = saved(vgg.state_dict(), tmp_path / "checkpoints" / weights.url.rpartition("/")[2])
    image, preset = torch.rand(1, 3, 32, 32), weights.transforms()
    expected = vgg.features(normalize(image, preset.mean, preset.std))
    for pretrained in (name, file):
        assert_same(features(create("segnet", pretrained=pretrained, width=WIDTH), image), expected)


@pytest.mark.parametrize(
    ("name", "shifted"),
    [("mine.pth", True), ("vgg16_from_caffe.pth", False)],
)
def test_ports_of_caffes_weights_get_bgr_less_the_mean(name, shifted, tmp_path):
    vgg, image = narrow_vgg(), torch.rand(1, 3, 32, 32)
    fc6, fc7 = vgg.classifier[0], vgg.classifier[3]
    if shifted:
        vgg.classifier.insert(0, nn.Dropout())
    pretrained = saved(vgg.state_dict(), tmp_path / name)
    model = create("fcn", pretrained=pretrained, width=WIDTH)
    caffes = 255 * image.flip(1) - torch.tensor([104.008, 116.669, 122.675]).view(3, 1, 1)
    assert_same(features(model, image), vgg.features(caffes))
    assert torch.equal(model.fc6.conv.weight.flatten(1), fc6.weight)
    assert torch.equal(model.fc7.conv.weight.flatten(1), fc7.weight)


def test_an_unknown_port_is_told_which_setting_it_needs(tmp_path):
    file = saved(narrow_vgg().state_dict(), tmp_path / "my_caffe_vgg.pth")
    with pytest.raises(UserError, match=r"model\.preprocessing=bgr_centred"):
        create("segnet", pretrained=file, width=WIDTH)
    model = create("segnet", pretrained=file, width=WIDTH, preprocessing="rgb_centred")
    assert model.preprocess.name == "rgb_centred"


def test_a_file_in_torchs_tar_format_is_named_as_such(tmp_path):
    with tarfile.open(file := tmp_path / "old.pth", "w") as archive:
        for name in ("sys_info", "pickle", "tensors", "storages"):
            archive.addfile(tarfile.TarInfo(name))
    with pytest.raises(UserError, match="old tar format"):
        create("segnet", pretrained=file, width=WIDTH)


def test_a_failed_download_says_what_to_do(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    with pytest.raises(UserError, match=r"(?s)no route.*vgg16_bn-\w+.pth.*pretrained=FILE"):
        create("segnet", pretrained="vgg16_bn", width=WIDTH)


def test_fully_connected_layers_that_cannot_be_loaded_are_reported(tmp_path):
    vgg = narrow_vgg()
    file = saved(vgg.state_dict(), tmp_path / "vgg.pth")
    with pytest.warns(UserWarning, match="another width"):
        create("deconvnet", pretrained=file, width=WIDTH, fc_channels=1024)
    vgg.classifier[0].weight.fill_(torch.nan)
    for state in (vgg.state_dict(), vgg.features.state_dict()):
        with pytest.warns(UserWarning, match="fc6 and fc7 start at random.*has none"):
            model = create("fcn", pretrained=saved(state, file), width=WIDTH)
        assert model.fc6.conv.weight.isfinite().all()


def test_wrong_files(tmp_path):
    def refused(pretrained, message, width=WIDTH):
        with pytest.raises(UserError, match=message):
            create("segnet", pretrained=pretrained, width=width)

    file, state = tmp_path / "vgg.pth", narrow_vgg(batch_norm=True).state_dict()
    refused("vgg16bn", "Did you mean 'vgg16_bn'")
    refused(True, "Unknown pretrained weights")
    refused(file, "no file of weights")
    refused(saved(state, file), "needs width=1", width=1 / 8)
    file.write_bytes(file.read_bytes()[:1000])
    refused(file, "Cannot read")
    refused(saved(narrow_vgg(), file), "not of the model itself")
    refused(saved(narrow_vgg(layout="E").state_dict(), file), "not VGG-16: it has 16")
    refused(saved([1, 2], file), "not VGG-16: it has 0")
    del state["features.1.running_var"]
    refused(saved(state, file), "damaged")


@pytest.mark.parametrize("batch_norm", [False, True])
def test_unet_takes_vggs_encoder_and_keeps_it_when_fine_tuned(batch_norm, train, tmp_path):
    vgg, image = narrow_vgg(batch_norm), torch.rand(1, 3, 32, 64)
    file = saved(vgg.state_dict(), tmp_path / "vgg.pth")
    model, deepest = create("unet", pretrained=file, width=WIDTH).eval(), []
    model.encoder[-1].register_forward_hook(lambda _, __, out: deepest.append(out.detach()))
    model(image)
    assert_same(deepest[0], vgg.features[:-1](imagenet(image)))

    keys = ["model=unet", f"model.width={WIDTH}", "trainer.max_steps=1"]
    first = train(tmp_path / "first", *keys, f"model.pretrained={file}")
    tuned = train(tmp_path / "tuned", *keys, f"init={first}")
    assert torch.load(tuned / "best.pt")["model"]["arguments"]["encoder"] == "vgg16"


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("name", ["segnet", "deconvnet"])
@pytest.mark.filterwarnings("ignore:fc6 and fc7")
def test_a_calibrated_encoder_gives_vggs_features_in_training_mode(name, batch_norm, tmp_path):
    vgg, image = narrow_vgg(batch_norm), torch.rand(4, 3, 64, 96)
    model = create(name, width=WIDTH, pretrained=saved(vgg.state_dict(), tmp_path / "vgg.pth"))
    with (
        torch.no_grad(),
        calibrating(model.eval().encoder, DistributedContext(torch.device("cpu"))),
    ):
        model(image)
    expected = vgg.features(imagenet(image))
    close = {"rtol": 0, "atol": 0.002 * expected.max().item()}
    torch.testing.assert_close(features(model, image), expected, **close)
    x = model.train().preprocess(image)
    for down in model.encoder:
        x, _ = down(x)
    torch.testing.assert_close(x, expected, **close)


def test_a_run_calibrates_pretrained_weights_and_no_others(train, tmp_path):
    def first_scales(folder, *keys):
        own = ["model=segnet", f"model.width={WIDTH}", "optim.lr=1e-9", "trainer.max_steps=1"]
        run = train(tmp_path / folder, *own, "trainer.ema=0.9", *keys)
        return load(run).encoder[0].blocks[0].norm.norm.weight

    start = f"model.pretrained={saved(narrow_vgg().state_dict(), tmp_path / 'vgg.pth')}"
    calibrated = first_scales("a", start, "trainer.calibrate_batches=2")
    assert (calibrated - 1).abs().max() > 0.2
    torch.testing.assert_close(first_scales("b", start), torch.ones(4))
    again = first_scales("c", start, "trainer.calibrate_batches=1", f"init={tmp_path / 'a'}")
    torch.testing.assert_close(again, calibrated)


def test_an_identity_start_blurs_after_unpooling_and_sums_surplus_channels():
    def decoder(init):
        torch.manual_seed(0)
        return create("segnet", width=1 / 64, init=init).decoder[3].blocks  # 2, 2 and 1 channels

    first, second = (
        ours.conv.weight - 0.1 * random.conv.weight
        for ours, random in zip(decoder("identity"), decoder("paper"), strict=True)
    )
    blur = torch.tensor([[1.0, 2, 1], [2, 4, 2], [1, 2, 1]]) / 4
    torch.testing.assert_close(first, torch.eye(2)[..., None, None] * blur)
    torch.testing.assert_close(second, (blur == 1).float().expand(1, 2, 3, 3))


@pytest.mark.parametrize(
    "decoder", ["switch", "zero", "nearest", "bilinear", "transpose", "dense_transpose", "subpixel"]
)
def test_an_identity_start_interpolates_bilinearly_whichever_the_decoder(decoder, monkeypatch):
    monkeypatch.setattr(identity_start, "RANDOM_SHARE", 0)
    stage = create("segnet", width=1 / 64, decoder=decoder, init="identity").decoder[0].eval()
    small, outputs = torch.rand(1, 8, 6, 7) + 1, []
    for corner in torch.eye(4).view(4, 2, 2):  # each place of a switch in turn
        _, switches = ops.max_pool2d(corner.repeat(1, 8, 6, 7), 2)
        outputs.append(stage(small, switches))
    ours = torch.stack(outputs).mean(0) - 0.003  # three BatchNorms' shifts
    expected = torch.nn.functional.interpolate(small, scale_factor=2, mode="bilinear")
    torch.testing.assert_close(ours[..., 2:-2, 2:-2], expected[..., 2:-2, 2:-2], atol=1e-4, rtol=0)


def test_from_an_identity_start_adam_moves_deconvnets_logits_as_fast_as_segnets():
    def moved(name, **arguments):
        torch.manual_seed(0)
        model = create(name, num_classes=2, width=1 / 8, init="identity", **arguments)
        images = torch.rand(2, 3, 64, 64)
        before = model(images).mean()
        before.backward()
        torch.optim.Adam(model.classifier.parameters()).step()
        return (before - model(images).mean()).item()

    assert moved("deconvnet", fc_channels=64) == pytest.approx(moved("segnet"), rel=0.25)


@pytest.mark.parametrize("size", [(9, 9), (9, 12), (12, 15)])
def test_the_bottlenecks_identity_start_hands_each_position_back_to_itself(size):
    conv = nn.Conv2d(2, 18, 7, bias=False)
    deconv = nn.ConvTranspose2d(18, 2, 7, bias=False)
    nn.init.zeros_(conv.weight)
    nn.init.zeros_(deconv.weight)
    start_bottleneck_as_identity(conv, deconv)
    x = torch.rand(1, 2, *size, generator=torch.Generator().manual_seed(0)) + 1
    covers = deconv(conv(torch.ones_like(x)))
    assert covers.min() >= 1
    torch.testing.assert_close(deconv(conv(x)), covers * x)
