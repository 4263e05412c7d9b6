"""The models against their authors' definitions, written out in stock PyTorch, in float64."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from unpoolx.models import create
from unpoolx.models.decoders import make_decoder

BGR_MEAN = torch.tensor([104.008, 116.669, 122.675]).view(3, 1, 1)


class Stock:
    """Applies a model's layers in the order in which the model lists them."""

    def __init__(self, model, eps=1e-9):
        def of_kind(kind):
            return iter([module for module in model.modules() if isinstance(module, kind)])

        self.convs, self.norms = of_kind(nn.Conv2d), of_kind(nn.BatchNorm2d)
        self.slopes, self.deconvs = of_kind(nn.PReLU), of_kind(nn.ConvTranspose2d)
        self.eps, self.where = eps, []

    def conv(self, x, size, **options):
        conv = next(self.convs)
        assert conv.kernel_size == (size if isinstance(size, tuple) else (size, size))
        options.setdefault("padding", "same")
        return F.conv2d(x, conv.weight, conv.bias, **options)

    def deconv(self, x, **options):
        conv = next(self.deconvs)
        return F.conv_transpose2d(x, conv.weight, conv.bias, **options)

    def norm(self, x):
        norm = next(self.norms)
        return F.batch_norm(
            x, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=self.eps
        )

    def prelu(self, x):
        return F.prelu(x, next(self.slopes).weight)

    def blocks(self, x, count, size=3):
        for _ in range(count):
            x = self.norm(self.conv(x, size)).relu()
        return x

    def pool(self, x):
        pooled, indices = F.max_pool2d(x, 2, ceil_mode=True, return_indices=True)
        self.where.append((indices, x.shape[-2:]))
        return pooled

    def unpool(self, x):
        indices, size = self.where.pop()
        return F.max_unpool2d(x, indices, 2, output_size=size)


def trained_looking(name, **arguments):
    """A model in eval mode whose every layer matters to its output."""
    model = create(name, num_classes=4, **arguments).double().eval()
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.kaiming_normal_(module.weight)
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.running_var):
                nn.init.uniform_(tensor, 0.8, 1.2)
            for tensor in (module.bias, module.running_mean):
                nn.init.uniform_(tensor, -0.2, 0.2)
    return model.requires_grad_(False)


def assert_same(logits, expected):
    assert expected.std((2, 3)).min() > 0
    torch.testing.assert_close(logits, expected, rtol=0, atol=1e-5 * expected.abs().max().item())


def images(height, width):
    return torch.rand(1, 3, height, width, dtype=torch.float64)


def test_segnet():
    model, image = trained_looking("segnet", width=1 / 8), images(45, 70)
    stock, x = Stock(model), image.flip(1) * 255
    for count in (2, 2, 3, 3, 3):
        x = stock.pool(stock.blocks(x, count))
    for count in (3, 3, 3, 2, 1):
        x = stock.blocks(stock.unpool(x), count)
    assert_same(model(image), stock.conv(x, 3))


def basic_encoder(stock, image):
    x, pooled = F.local_response_norm(image.flip(1) * 255, 5, alpha=1e-4, beta=0.75), []
    for _ in range(4):
        x = stock.pool(stock.blocks(x, 1, size=7))
        pooled.append(x)
    return pooled


@pytest.mark.parametrize("variant", ["segnet", "encoder_addition", "single_channel_decoder"])
def test_segnet_basic(variant):
    model, image = trained_looking("segnet_basic", width=1 / 8, variant=variant), images(45, 38)
    stock = Stock(model)
    pooled = basic_encoder(stock, image)
    x = pooled.pop()
    for _ in range(4):
        groups = 8 if variant == "single_channel_decoder" else 1
        x = stock.norm(stock.conv(stock.unpool(x), 7, groups=groups))
        if variant == "encoder_addition" and pooled:
            x = x + pooled.pop()
    assert_same(model(image), stock.conv(x, 1))


def doubled(x, times=2):
    return F.interpolate(x, scale_factor=times, mode="bilinear")


@pytest.mark.parametrize(
    ("variant", "add", "reduce"),
    [
        ("bilinear", False, True),
        ("fcn", True, True),
        ("fcn_no_addition", False, True),
        ("fcn_no_dim_reduction", True, False),
        ("fcn_no_addition_no_dim_reduction", False, False),
    ],
)
def test_fcn_basic_starts_as_bilinear_upsampling_with_skips(variant, add, reduce):
    model, image = trained_looking("segnet_basic", width=1 / 8, variant=variant), images(32, 48)
    stock = Stock(model)
    x = 0
    for depth, pooled in enumerate(reversed(basic_encoder(stock, image))):
        if add or depth == 0:
            x = x + (stock.conv(pooled, 1) if reduce else pooled)
        x = doubled(x)
    assert_same(model(image), x if reduce else stock.conv(x, 1))


@pytest.mark.parametrize("size", [(224, 224), (250, 200)])
def test_deconvnet(size):
    model, image = trained_looking("deconvnet", width=1 / 16, fc_channels=256), images(*size)
    stock, x = Stock(model), image.flip(1) * 255 - BGR_MEAN
    for count in (2, 2, 3, 3, 3):
        x = stock.pool(stock.blocks(x, count))
    x = stock.blocks(stock.norm(stock.conv(x, 7, padding=0)).relu(), 1, size=1)
    x = stock.norm(stock.deconv(x)).relu()
    for count in (3, 3, 3, 2, 2):
        x = stock.blocks(stock.unpool(x), count)
    assert_same(model(image), stock.conv(x, 1))


@pytest.mark.parametrize(("stride", "skips"), [(32, 0), (16, 1), (8, 2)])
def test_fcn(stride, skips):
    scales = [0.5, 0.25]
    model = trained_looking("fcn", width=1 / 16, stride=stride, skip_scales=scales)
    image = images(64, 96)
    stock, x, pooled = Stock(model), image.flip(1) * 255 - BGR_MEAN, []
    for count in (2, 2, 3, 3, 3):
        for _ in range(count):
            x = stock.conv(x, 3).relu()
        x = stock.pool(x)
        pooled.append(x)
    x = stock.conv(stock.conv(stock.conv(x, 7).relu(), 1).relu(), 1)
    for level in range(skips):
        x = doubled(x) + stock.conv(pooled[3 - level] * scales[level], 1)
    assert_same(model(image), doubled(x, stride))


def test_enet():
    model, image = trained_looking("enet", width=1 / 2), images(136, 144)
    stock = Stock(model, eps=1e-3)

    def branch(x, middle, act, size=1):
        x = act(stock.norm(stock.conv(x, size, stride=size, padding=0)))
        return stock.norm(stock.conv(act(stock.norm(middle(x))), 1))

    def dilated(dilation):
        return lambda x: stock.conv(x, 3, dilation=dilation)

    def asymmetric(x):
        return stock.conv(stock.conv(x, (1, 5)), (5, 1))

    def transposed(x):
        return stock.deconv(x, stride=2, padding=1, output_padding=1)

    x = torch.cat([stock.conv(image, 3, stride=2, padding=1), F.max_pool2d(image, 2)], 1)
    x = stock.prelu(stock.norm(x))
    context = [dilated(1), dilated(2), asymmetric, dilated(4)]
    context += [dilated(1), dilated(8), asymmetric, dilated(16)]
    for middles in ([dilated(1)] * 4, context * 2):
        main = branch(x, dilated(1), stock.prelu, size=2)
        main[:, : x.shape[1]] += stock.pool(x)
        x = stock.prelu(main)
        for middle in middles:
            x = stock.prelu(branch(x, middle, stock.prelu) + x)
    for count in (2, 1):
        x = (branch(x, transposed, F.relu) + stock.unpool(stock.norm(stock.conv(x, 1)))).relu()
        for _ in range(count):
            x = (branch(x, dilated(1), F.relu) + x).relu()
    assert_same(model(image), stock.deconv(x, stride=2))


def test_enets_first_stage_is_its_encoder_with_a_classifier_at_an_eighth():
    first, whole = (create("enet", width=1 / 4, encoder_only=only) for only in (True, False))
    extra = first.state_dict().keys() - whole.state_dict().keys()
    assert extra == {"encoder_classifier.weight", "encoder_classifier.bias"}
    logits = first(torch.rand(2, 3, 20, 27))
    blocks = logits[..., ::8, ::8].repeat_interleave(8, 2).repeat_interleave(8, 3)
    assert torch.equal(logits, blocks[..., :20, :27])


@pytest.mark.parametrize("name", ["transpose", "dense_transpose"])
@pytest.mark.parametrize("factor", [2, 3, 16])
def test_learned_decoders_start_as_bilinear_interpolation(name, factor):
    x, decoder = torch.rand(2, 3, 4, 5), make_decoder(name, 3, factor)
    assert decoder.weight.shape[1:] == (1 if name == "transpose" else 3, 2 * factor, 2 * factor)
    # The sizes that pool to 4x5 exactly, in ceil mode and in floor mode.
    for extra in (0, 1 - factor, factor - 1):
        expected = F.pad(doubled(x, factor), (0, extra, 0, extra), mode="replicate")
        torch.testing.assert_close(decoder.to_size(x, expected.shape[-2:]), expected)


@pytest.mark.parametrize(("encoder", "counts"), [("unet", [2] * 5), ("vgg16", [2, 2, 3, 3, 3])])
def test_unet(encoder, counts):
    model = trained_looking("unet", width=1 / 16, decoder="switch", encoder=encoder)
    stock, image = Stock(model, eps=1e-5), torch.rand(2, 3, 37, 50).double()
    x, skips = stock.blocks(model.preprocess(image), counts[0]), []
    for count in counts[1:]:
        skips.append(x)
        x = stock.blocks(stock.pool(x), count)
    while skips:
        x = stock.blocks(torch.cat([skips.pop(), stock.unpool(stock.conv(x, 1))], 1), 2)
    torch.testing.assert_close(model(image), stock.conv(x, 1))
