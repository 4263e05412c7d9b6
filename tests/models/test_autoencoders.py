import pytest
import torch
import torch.nn.functional as F

from unpoolx.errors import UserError
from unpoolx.models import create

DECODERS = [
    "switch",
    "zero",
    "transpose",
    "nearest",
    "bilinear",
    "subpixel",
    "dysample",
    "skip",
    "switch_skip",
    "index",
]
SMALL = {
    "conv_autoencoder": {"maps": 2},
    "swwae": {"maps": [[3, 4], [5]]},
}


def parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


def test_the_defaults_are_the_papers_networks():
    assert parameters(create("conv_autoencoder")) == (25 + 1) + 25
    middle = 64 * 64 * 9 + 64
    encoder, decoder = (64 * 25 + 64) + 2 * middle, 2 * middle + (64 * 25 + 1)
    assert parameters(create("swwae")) == encoder + (64 * 4 * 4 * 10 + 10) + decoder


@pytest.mark.parametrize(
    ("name", "extra", "decoder"),
    [(name, {}, decoder) for name in SMALL for decoder in DECODERS]
    + [("swwae", {"pooling": "soft"}, decoder) for decoder in DECODERS if decoder != "index"],
)
def test_any_pool_size_fits_any_image_size(name, extra, decoder):
    for pool in (2, 3, 4, 8, 16):
        model = create(name, decoder=decoder, pool=pool, channels=3, **SMALL[name], **extra)
        for size in ((28, 28), (17, 30), (1, 1)):
            image = torch.rand(2, 3, *size)
            reconstruction = model(image)
            assert reconstruction.shape == image.shape
        F.mse_loss(reconstruction, image).backward()
        assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


@pytest.mark.parametrize("name", SMALL)
def test_one_seed_gives_all_decoders_the_same_shared_weights(name):
    states = []
    for decoder in DECODERS:
        torch.manual_seed(3)
        states.append(create(name, decoder=decoder, **SMALL[name]).state_dict())
    for state in states[1:]:
        assert all(torch.equal(state[key], value) for key, value in states[0].items())


def test_conv_autoencoder_is_cntks_network_in_stock_torch():
    model, image = create("conv_autoencoder", maps=3), torch.rand(2, 1, 28, 28)
    torch.nn.init.normal_(model.deconv.weight)
    code, indices = F.max_pool2d(model.conv(image).relu(), 4, return_indices=True)
    kernel = model.deconv.weight.transpose(0, 1).flip(2, 3)
    expected = F.conv_transpose2d(F.max_unpool2d(code, indices, 4), kernel, padding=2)
    assert code.shape == (2, 3, 7, 7)
    torch.testing.assert_close(model(image), expected, atol=1e-4, rtol=1e-4)


def test_swwae_is_the_same_network_in_stock_torch():
    model, image = create("swwae", maps=[[3, 4], [5]], pool=[2, 4]), torch.rand(2, 1, 28, 28)
    (a, b), (c,) = (stage.convs[::2] for stage in model.encoder)
    (d,), (e, f) = (stage.convs[::2] for stage in model.decoder)
    middle, lower = F.max_pool2d(b(a(image).relu()).relu(), 2, return_indices=True)
    top, upper = F.max_pool2d(c(middle).relu(), 4, ceil_mode=True, return_indices=True)
    estimate = d(F.max_unpool2d(top, upper, 4, output_size=(14, 14))).relu()
    reconstruction = f(e(F.max_unpool2d(estimate, lower, 2)).relu())
    logits = model.classifier(top.flatten(1))

    assert [conv.kernel_size[0] for conv in (a, b, c, d, e, f)] == [5, 3, 3, 3, 3, 5]
    expected = (reconstruction, logits, ((middle, estimate),), None)
    torch.testing.assert_close(tuple(model(image, details=True)), expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(model.classify(image), logits)


def test_decoding_from_the_labels_is_the_same_network_in_stock_torch():
    keys = {"batch_norm": True, "grid": 7, "decode_labels": True}
    model, image = create("swwae", maps=[[3]], pool=4, **keys), torch.rand(4, 1, 28, 28)
    pooled, where = F.max_pool2d(model.encoder[0].convs[0](image), 4, return_indices=True)
    what = F.batch_norm(pooled, None, None, training=True).relu()
    logits = model.classifier(what.flatten(1))
    estimate = model.label_decoder[0](5 * (2 * logits).softmax(1)).relu().view(4, 3, 7, 7)
    reconstruction = model.decoder[0].convs[0](F.max_unpool2d(estimate, where, 4))

    output, expected = model(image, details=True), (reconstruction, logits, (), (what, estimate))
    torch.testing.assert_close(tuple(output), expected, atol=1e-4, rtol=1e-4)
    output.reconstruction.sum().backward()
    assert model.classifier.weight.grad.any()
    assert model(torch.rand(2, 1, 9, 41)).shape == (2, 1, 9, 41)


def test_soft_pooling_becomes_hard_as_beta_grows():
    hard, image = create("swwae", maps=[[4]]), torch.rand(1, 1, 8, 8)
    gaps = []
    for beta in (1, 1e6):
        soft = create("swwae", maps=[[4]], pooling="soft", beta=beta)
        soft.load_state_dict(hard.state_dict())
        gaps.append((soft(image) - hard(image)).abs().max())
    assert gaps[0] > 1e-3 > gaps[1]


def test_swwae_without_its_decoder_starts_as_the_same_classifier():
    image, logits = torch.rand(2, 1, 40, 23), []
    for reconstruct in (True, False):
        torch.manual_seed(1)
        model = create("swwae", reconstruct=reconstruct, **SMALL["swwae"])
        logits.append(model.classify(image))
    assert torch.equal(*logits)
    with pytest.raises(UserError, match="labels alone"):
        model(image)
    with pytest.raises(UserError, match="no classifier"):
        create("swwae", num_classes=0, **SMALL["swwae"]).classify(image)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("conv_autoencoder", {"num_classes": 10}, "no classifier"),
        ("conv_autoencoder", {"pool": 0}, "pool must be"),
        ("conv_autoencoder", {"maps": [1]}, "maps must be"),
        ("swwae", {"maps": [16, 32]}, "lists the stages"),
        ("swwae", {"maps": [[16], []]}, "lists the stages"),
        ("swwae", {"maps": [[1.5]]}, "width in maps"),
        ("swwae", {"pool": [2, 2]}, "2 sizes for the 3 stages"),
        ("swwae", {"pooling": "sotf"}, "Did you mean 'soft'"),
        ("swwae", {"pooling": "soft", "decoder": "index"}, "cannot replace SoftPool2d"),
        ("swwae", {"num_classes": 0, "decode_labels": True}, "needs a classifier"),
        ("swwae", {"beta": float("nan")}, "beta must be"),
    ],
)
def test_bad_arguments_are_explained(name, arguments, message):
    with pytest.raises(UserError, match=message):
        create(name, **arguments)
