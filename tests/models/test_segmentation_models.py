"""What every segmentation model promises, whatever its decoder."""

import pytest
import torch
import torch.nn.functional as F

from unpoolx.errors import UserError
from unpoolx.models import create

FILLING = ["transpose", "dense_transpose", "subpixel", "dysample", "nearest", "bilinear"]
ALL = ["switch", "zero", "index", "skip", "switch_skip", *FILLING]
NETWORKS = {  # name, arguments that make it small, decoders
    "segnet": ("segnet", {"width": 1 / 16}, ALL),
    "segnet_basic": ("segnet_basic", {"width": 1 / 8}, ALL),
    "bayesian": ("bayesian_segnet", {"width": 1 / 16}, ALL),
    "bayesian_basic": ("bayesian_segnet", {"width": 1 / 8, "basic": True}, ALL),
    "enet": ("enet", {"width": 1 / 4}, ALL),
    "unet": ("unet", {"width": 1 / 16}, ALL),
    "deconvnet": ("deconvnet", {"width": 1 / 16, "fc_channels": 256}, ALL),
    "fcn": ("fcn", {"width": 1 / 16}, FILLING),
    "fcn_basic": ("segnet_basic", {"width": 1 / 8, "variant": "fcn"}, FILLING),
}


def small(network, **changes):
    name, arguments, _ = NETWORKS[network]
    return create(name, num_classes=3, **arguments | changes)


@pytest.mark.parametrize(
    ("name", "arguments", "count"),
    [
        ("segnet", {}, 29_449_355),
        ("segnet", {"num_classes": 12}, 29_449_355 + 577),
        ("segnet_basic", {}, 1_416_587),
        ("bayesian_segnet", {}, 29_449_355),
        ("bayesian_segnet", {"basic": True}, 1_416_587),
        ("enet", {"num_classes": 12}, 363_856),
        ("enet", {"num_classes": 20}, 364_376),
        ("deconvnet", {}, 251_805_653),
        # Figure 1 has 31,031,810 for RGB. Ours has a quarter of the up-convolutions' weights,
        # BatchNorm on 5,888 maps, and 4x4 kernels on the 960 that go up.
        ("unet", {}, 31_031_810 - 3 * 2 * (512**2 + 256**2 + 128**2 + 64**2) + 2 * 5888 + 16 * 960),
        # VGG-16 has 134,260,544 without its last layer; then the scores and the upsampling.
        ("fcn", {"stride": 32}, 134_260_544 + 21 * 4097 + 21**2 * 64**2),
        ("fcn", {"stride": 16}, 134_260_544 + 21 * (4097 + 513) + 21**2 * (4**2 + 32**2)),
        ("fcn", {}, 134_260_544 + 21 * (4097 + 513 + 257) + 21**2 * (2 * 4**2 + 16**2)),
        *(
            ("segnet_basic", {"variant": variant, "bias": False}, count)
            for variant, count in {
                "bilinear": 612_747,
                "segnet": 1_416_075,
                "encoder_addition": 1_416_075,
                "single_channel_decoder": 625_803,
                "fcn": 645_868,
                "fcn_no_addition": 643_723,
                "fcn_no_dim_reduction": 1_661_323,
                "fcn_no_addition_no_dim_reduction": 1_661_323,
            }.items()
        ),
    ],
)
def test_parameter_count(name, arguments, count):
    with torch.device("meta"):
        model = create(name, **arguments)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


@pytest.mark.parametrize(
    ("network", "decoder"),
    [(network, decoder) for network, (_, _, decoders) in NETWORKS.items() for decoder in decoders],
)
def test_every_decoder_trains_and_takes_any_size(network, decoder):
    model = small(network, decoder=decoder)
    model(torch.rand(3, 3, 35, 18)).square().mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    model.eval()
    for size in [(1, 1), (3, 34)]:
        with torch.no_grad():
            logits = model(torch.rand(1, 3, *size))
        assert logits.shape == (1, 3, *size)
        assert logits.isfinite().all()


@pytest.mark.parametrize("network", NETWORKS)
def test_one_seed_gives_all_decoders_the_same_shared_weights(network):
    built = []
    for decoder in NETWORKS[network][2]:
        torch.manual_seed(3)
        built.append((small(network, decoder=decoder).state_dict(), torch.rand(4)))
    shared, next_draw = built[-1]  # bilinear has no weights of its own
    for state, draw in built:
        torch.testing.assert_close({key: state[key] for key in shared}, shared, rtol=0, atol=0)
        assert torch.equal(draw, next_draw)


@pytest.mark.parametrize("network", NETWORKS)
def test_arguments_rebuild_the_model(network):
    model = small(network).eval()
    own = {"fcn": "dense_transpose", "fcn_basic": "dense_transpose", "unet": "transpose"}
    assert model.arguments["decoder"] == own.get(network, "switch")
    again = create(model.name, **model.arguments).eval()
    again.load_state_dict(model.state_dict())
    image = torch.rand(1, 3, 20, 24)
    assert torch.equal(again(image), model(image))


@pytest.mark.parametrize("network", NETWORKS)
def test_bytes_and_unbatched_images_are_refused(network):
    model = small(network).eval()
    with pytest.raises(UserError, match="Divide bytes by 255"):
        model(torch.full((1, 3, 8, 8), 200, dtype=torch.uint8))
    with pytest.raises(UserError, match=r"not the shape \(3, 8, 8\).*image\[None\]"):
        model(torch.rand(3, 8, 8))


@pytest.mark.parametrize("network", ["segnet", "enet"])
def test_pretrained_false_means_random_weights(network):
    assert small(network, pretrained=False).arguments == small(network).arguments


@pytest.mark.parametrize(("init", "smooth"), [("smooth", True), ("torch", False)])
def test_only_a_smooth_enet_starts_without_a_checkerboard(init, smooth):
    model = small("enet", init=init, decoder="nearest").eval()
    centre = model(torch.full((1, 3, 1024, 1024), 0.5))[0, :, 512:520, 512:520].flatten(1)
    assert (centre.std(1).max() < 1e-4) == smooth


@pytest.mark.parametrize("network", NETWORKS)
def test_overfits_a_tiny_batch(network):
    masks = torch.zeros(3, 32, 32, dtype=torch.long)
    masks[0, :16], masks[1, :, 16:], masks[2, 16:], masks[2, :16, :16] = 1, 2, 2, 1
    images = 0.2 * torch.rand(3, 3, 32, 32) + 0.7 * F.one_hot(masks).permute(0, 3, 1, 2)
    # Narrower than this, the networks take hundreds of steps. FCN has no BatchNorm to scale bytes.
    changes = {
        "segnet": {"width": 1 / 8},
        "bayesian": {"width": 1 / 8, "dropout": 0.05},
        "enet": {"width": 1 / 2},
        "deconvnet": {"width": 1 / 4},
        "fcn": {"preprocessing": "imagenet"},
    }
    model = small(network, **changes.get(network, {}))
    rate = 0.003 if network in ("fcn", "deconvnet") else 0.01
    optimiser = torch.optim.Adam(model.parameters(), rate)
    for _ in range(300):
        logits = model(images)
        accuracy = (logits.argmax(1) == masks).float().mean()
        if accuracy > 0.95:
            break
        optimiser.zero_grad()
        F.cross_entropy(logits, masks).backward()
        optimiser.step()
    assert accuracy > 0.95


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("segnett", {}, "Did you mean 'segnet'"),
        ("segnet", {"widht": 1}, "Did you mean 'width'"),
        ("segnet", {"decoder": "swich"}, "Did you mean 'switch'"),
        ("segnet", {"width": 0}, "width multiplies"),
        ("segnet", {"dropout": 1}, "below 1"),
        ("segnet", {"preprocessing": "rgb"}, "imagenet"),
        *((name, {"num_classes": 0}, "num_classes") for name, _, _ in NETWORKS.values()),
        ("segnet_basic", {"variant": "fcn_basic"}, "fcn_no_addition"),
        ("segnet_basic", {"variant": "fcn", "decoder": "switch"}, "keeps no switches"),
        ("segnet_basic", {"variant": "bilinear", "decoder": "zero"}, "fill the holes"),
        ("segnet_basic", {"bias": "no"}, "true or false"),
        ("bayesian_segnet", {"samples": 0}, "samples"),
        ("bayesian_segnet", {"basic": True, "pretrained": "vgg16"}, "no VGG-16 encoder"),
        ("enet", {"pretrained": "vgg16"}, "no VGG-16 encoder.*segnet"),
        ("enet", {"init": "he"}, "smooth, torch"),
        ("unet", {"encoder": "resnet18"}, "unet, vgg16"),
        ("unet", {"encoder": "unet", "pretrained": "vgg16"}, "needs encoder=vgg16"),
        ("deconvnet", {"fc_channels": 0.5}, "fc_channels"),
        ("fcn", {"decoder": "switch"}, "keeps no switches"),
        ("fcn", {"decoder": "index"}, "keeps no switches.*dysample, nearest, subpixel"),
        ("fcn", {"decoder": "skip"}, "keeps no switches or guides"),
        ("fcn", {"decoder": "zero"}, "no convolution follows"),
        ("fcn", {"stride": 4}, "32, 16 or 8"),
        ("fcn", {"skip_scales": 0.1}, "two positive numbers"),
    ],
)
def test_bad_arguments_name_the_fix(name, arguments, message):
    with torch.device("meta"), pytest.raises(UserError, match=message):
        create(name, **arguments)
