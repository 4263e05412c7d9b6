"""Bayesian SegNet's sampling and DeconvNet's instance-wise inference."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import StochasticDepth

from unpoolx.errors import UserError
from unpoolx.models import create


def settled(name, **arguments):
    """A narrow model in eval mode whose BatchNorm statistics suit random images."""
    model = create(name, num_classes=3, width=1 / 16, **arguments)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(torch.rand(8, 3, 64, 64))
    return model.eval()


@pytest.mark.parametrize(
    ("basic", "sizes"), [(False, [8, 4, 2, 4, 8, 16]), (True, [8, 4, 8, 16])], ids=["full", "basic"]
)
def test_dropout_follows_the_central_stages(basic, sizes):
    model, seen = create("bayesian_segnet", width=1 / 16, basic=basic), []
    dropouts = [layer for layer in model.modules() if isinstance(layer, nn.Dropout)]
    for layer in dropouts:
        layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[-1]))
    model(torch.rand(1, 3, 64, 64))
    assert seen == sizes
    assert {layer.p for layer in dropouts} == {0.5}


@pytest.mark.parametrize("basic", [False, True])
def test_the_posterior_is_the_mean_and_variance_of_the_samples(basic):
    model, drawn = settled("bayesian_segnet", basic=basic, samples=5), []
    model.register_forward_hook(lambda _, __, logits: drawn.append(logits))
    probabilities, uncertainty = model.sample(torch.rand(2, 3, 33, 40))
    softmaxes = torch.stack(drawn).softmax(2)
    assert len(softmaxes) == 5
    torch.testing.assert_close(probabilities, softmaxes.mean(0))
    torch.testing.assert_close(uncertainty, softmaxes.var(0, correction=0).mean(1))
    assert uncertainty.mean() > 1e-4


def test_sampling_drops_and_rescales_as_dropout_does():
    model, dropped = settled("bayesian_segnet", basic=True, dropout=0.2), []
    dropout = model.encoder[2].dropout
    dropout.register_forward_pre_hook(lambda _, inputs: torch.ones_like(inputs[0]))
    dropout.register_forward_hook(lambda _, __, result: dropped.append(result))
    model.sample(torch.rand(1, 3, 400, 400), samples=1)
    assert dropped[0].unique().tolist() == [0, 1.25]
    assert dropped[0].mean().item() == pytest.approx(1, abs=0.02)


class FunctionalDropout(nn.Module):
    def __init__(self, p):
        super().__init__()
        self.p, self.norm = p, nn.BatchNorm2d(8)

    def forward(self, x):
        return F.dropout(self.norm(x), self.p, self.training)


@pytest.mark.parametrize(
    "kind",
    [nn.Dropout2d, nn.AlphaDropout, FunctionalDropout, lambda p: StochasticDepth(p, "row")],
)
def test_sampling_draws_every_kind_of_dropout(kind):
    model = create("bayesian_segnet", basic=True, width=0.125, dropout=0)
    model.decoder[0].append(layer := kind(0.5))
    images, state = torch.rand(2, 3, 16, 16), torch.get_rng_state()
    before = {name: each.clone() for name, each in model.state_dict().items()}
    probabilities, uncertainty = model.sample(images, 6, seed=3)
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), before)

    model.eval()
    layer.training = True
    torch.manual_seed(3)
    with torch.no_grad():
        draws = torch.cat([model(images[1:]).softmax(1) for _ in range(6)])
    assert uncertainty.max() > 1e-4
    torch.testing.assert_close(probabilities[1], draws.mean(0), atol=1e-4, rtol=0)


def test_samples_share_the_layers_before_the_first_dropout():
    model, calls = settled("bayesian_segnet"), []
    for stage in (2, 3):
        conv = model.encoder[stage].blocks[0].conv
        conv.register_forward_hook(lambda *_, stage=stage: calls.append(stage))
    model.sample(torch.rand(1, 3, 32, 32), samples=3)
    assert calls == [2, 3, 3, 3]


def test_sampling_repeats_and_leaves_everything_as_it_was():
    model, images = settled("bayesian_segnet", basic=True).double(), torch.rand(2, 3, 32, 32)
    images, in_eval_mode = images.double(), model.sample(images.double())
    model.train().encoder[0].eval()
    state = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    generator = torch.get_rng_state()
    alone = model.sample(images[1:])
    torch.testing.assert_close(alone.probabilities, in_eval_mode.probabilities[1:])
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generator)
    assert [stage.training for stage in model.encoder] == [False, True, True, True]
    assert not torch.allclose(model.sample(images[1:], seed=1).uncertainty, alone.uncertainty)


@pytest.fixture
def deconvnet():
    return settled("deconvnet", fc_channels=256).double().requires_grad_(False)


def test_a_pixel_takes_the_highest_score_of_its_boxes(deconvnet):
    image = torch.rand(3, 50, 60, dtype=torch.float64)
    scores = deconvnet.segment_boxes(image, [[0, 4, 32, 36], [20, 18, 52, 99]], 32, batch_size=1)
    first, second = deconvnet(torch.stack([image[:, 4:36, :32], image[:, 18:, 20:52]]))
    expected = torch.zeros_like(scores)
    expected[:, 4:36, :32], expected[:, 18:, 20:52] = first, second
    expected[:, 18:36, 20:32] = torch.maximum(first[:, 14:, 20:], second[:, :18, :12])
    torch.testing.assert_close(scores, expected)


@torch.no_grad()  # an enlarged image has near-ties, which folding BatchNorm may settle otherwise
def test_a_box_is_segmented_at_224(deconvnet):
    image = torch.rand(3, 20, 30, dtype=torch.float64)
    crop = F.interpolate(image[None, :, 2:18, 5:25], (224, 224), mode="bilinear", antialias=True)
    logits = deconvnet(crop)
    scores = deconvnet.train().segment_boxes(image, torch.tensor([[5.5, 2, 24.2, 18]]))
    expected = F.interpolate(logits, (16, 20), mode="bilinear", antialias=True)[0]
    torch.testing.assert_close(scores[:, 2:18, 5:25], expected)
    assert not deconvnet.segment_boxes(image, []).any()


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([0, 0, 5, 5], "rows of four"),
        ([[0, 0, 5], [0, 0, 5, 5]], "rows of four"),
        ([[0, 0, 5, float("nan")]], "rows of four"),
        ([[10, 10, 5, 5]], "not as a corner and a size"),
        ([[40, 0, 50, 5]], "holds no pixel"),
    ],
)
def test_bad_boxes(boxes, message):
    model = create("deconvnet", width=1 / 64)
    with pytest.raises(UserError, match=message):
        model.segment_boxes(torch.rand(3, 20, 30), boxes)


def test_deconvnet_says_why_it_cannot_train_on_one_small_image():
    with pytest.raises(UserError, match="at least 2"):
        create("deconvnet", width=1 / 64)(torch.rand(1, 3, 40, 40))
