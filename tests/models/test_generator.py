import pytest
import torch
import torch.nn.functional as F

from unpoolx.errors import UserError
from unpoolx.models import create
from unpoolx.models.generator import up_conv

DECODERS = ["zero", "transpose", "nearest", "bilinear", "subpixel", "dysample"]
SMALL = {"num_classes": 3, "size": 32, "width": 0.05}
VIEWS = torch.tensor([[10.0, 20.0], [200.0, 30.0]])


def weight_shapes(**arguments):
    """Inputs, outputs and any kernel size of each layer."""
    with torch.device("meta"):
        weights = [p for p in create("generator", **arguments).parameters() if p.dim() > 1]
    return [(weight.shape[1], weight.shape[0], *weight.shape[3:]) for weight in weights]


def test_the_default_is_the_released_two_stream_network():
    assert weight_shapes() == [
        *[(809, 512), (512, 512), (4, 512), (512, 512), (8, 512), (512, 512)],
        *[(1536, 1024), (1024, 1024)],
        *[(1024, 256 * 64), (256, 256, 5), (256, 92, 5), (92, 92, 5)],
        *[(1024, 128 * 64), (128, 92, 5), (92, 32, 5), (32, 32, 5)],
        *[(92, 3, 5), (32, 1, 5)],
    ]
    omitted = [(92, 92, 5), (32, 32, 5)]
    assert weight_shapes(size=64) == [shape for shape in weight_shapes() if shape not in omitted]


def test_the_deep_one_stream_network():
    assert weight_shapes(streams=1, deep=True, softmax_mask=True)[8:] == [
        *[(1024, 256 * 64), (256, 256, 4), (256, 256, 3), (256, 92, 4), (92, 92, 3)],
        *[(92, 48, 4), (48, 48, 3), (48, 3, 4), (48, 2, 4)],
    ]


@pytest.mark.parametrize("kernel", [4, 5])
def test_the_fused_up_convolution_is_unpooling_then_convolution(kernel):
    layer, x = up_conv("zero", 3, 2, kernel), torch.randn(2, 3, 4, 5)
    unpooled = torch.zeros(2, 3, 8, 10)
    unpooled[..., ::2, ::2] = x
    expected = F.conv2d(unpooled, layer.conv.weight, layer.conv.bias, padding=2)[..., :8, :10]
    torch.testing.assert_close(layer(x), expected)


@pytest.mark.parametrize("streams", [1, 2])
def test_every_decoder_works_and_starts_from_the_same_shared_weights(streams):
    states = []
    for decoder in DECODERS:
        torch.manual_seed(2)
        model = create("generator", decoder=decoder, streams=streams, **SMALL)
        image, mask = model(torch.tensor([0, 2]), VIEWS)
        assert (image.shape, mask.shape) == ((2, 3, 32, 32), (2, 1, 32, 32))
        states.append(model.state_dict())
    for state in states[1:]:
        assert all(torch.equal(state[key], value) for key, value in states[0].items())


@pytest.mark.parametrize("size", [16, 256])
def test_the_smallest_and_largest_sizes(size):
    model = create("generator", **SMALL | {"size": size}, softmax_mask=True, init="orthogonal")
    _, mask = model(torch.tensor([0, 2]), VIEWS)
    assert mask.shape == (2, 1, size, size)
    assert 0 <= mask.min() < mask.max() <= 1


def test_equal_inputs_in_other_forms_draw_the_same():
    model, labels = create("generator", **SMALL), torch.tensor([0, 2])
    once_round = VIEWS + torch.tensor([360, 0])
    other_form = model(torch.eye(3)[labels], once_round, torch.zeros(2, 8))
    torch.testing.assert_close(model(labels, VIEWS), other_form)
    torch.testing.assert_close(model(F.one_hot(labels), VIEWS), other_form)
    assert not torch.allclose(model(labels, VIEWS, torch.ones(2, 8))[0], other_form[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"decoder": "switch"}, "no encoder, so no pooling leaves switches"),
        ({"decoder": "index"}, "no encoder"),
        ({"decoder": "skip"}, "no encoder"),
        ({"size": 100}, "16, 32, 64, 128, 256"),
        ({"streams": 3}, "streams must be"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(UserError, match=message):
        create("generator", **arguments)
