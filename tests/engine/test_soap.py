import io
from statistics import median

import pytest
import torch
from torch import nn

from unpoolx.engine import soap
from unpoolx.engine.optimiser import Optimiser, OptimiserSettings


def moved_by(name, start, gradients):
    model = nn.ParameterDict({"weight": nn.Parameter(start.clone())})
    optimiser = Optimiser(model, OptimiserSettings(name, 0.01, 0.1, betas=[0.9, 0.99]))
    for gradient in gradients:
        model["weight"].grad = gradient.clone()
        optimiser.torch.step()
    return model["weight"].detach()


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


@pytest.mark.parametrize("shape", [(), (7,), (1, 1, 1, 1), (soap.MAX_AXIS + 1, 1)])
def test_with_no_axis_to_turn_it_is_torchs_adamw(shape):
    torch.manual_seed(0)
    start, gradients = randn(*shape), randn(25, *shape)
    torch.testing.assert_close(*(moved_by(name, start, gradients) for name in ("soap", "adamw")))


def test_it_is_torchs_adamw_along_the_gradients_own_axes():
    torch.manual_seed(0)
    left, right = (torch.linalg.qr(randn(5, 5)).Q for _ in range(2))
    start, diagonals = randn(5, 5), torch.diag_embed(randn(25, 5))
    turned = moved_by("soap", left @ start @ right, left @ diagonals @ right)
    expected = left @ moved_by("adamw", start, diagonals) @ right
    torch.testing.assert_close(turned, expected, atol=1e-5, rtol=0)


def test_it_finds_a_kernel_from_smooth_images_where_adamw_cannot():
    def error(name, seed):
        torch.manual_seed(seed)
        truth, conv = (nn.Conv2d(2, 3, 5, bias=False) for _ in range(2))
        optimiser = Optimiser(conv, OptimiserSettings(name, 0.01, betas=[0.9, 0.99]))
        for step in range(200):
            images = torch.randn(2, 2, 16, 16).cumsum(2).cumsum(3)
            (conv(images) - truth(images).detach()).square().mean().backward()
            optimiser.set_rate(1 - step / 200)
            optimiser.torch.step()
            conv.zero_grad()
        return (conv.weight - truth.weight).norm()

    # Rounding picks part of a basis, and about one start in five then stalls.
    soap, adamw = (median(error(name, seed) for seed in range(7)) for name in ("soap", "adamw"))
    assert soap < adamw / 10


def test_a_restored_state_goes_on_bit_for_bit():
    def trained(stop_at):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(4, 4))
        model.to(memory_format=torch.channels_last)
        optimiser = Optimiser(model, OptimiserSettings("soap", 0.01))
        for step in range(25):
            if step == stop_at:
                torch.save(optimiser.state(), file := io.BytesIO())
                optimiser = Optimiser(model, optimiser.settings)
                optimiser.restore(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
            model(torch.randn(2, 3, 3, 3)).square().mean().backward()
            optimiser.torch.step()
            model.zero_grad()
        return model.state_dict()

    torch.testing.assert_close(trained(13), trained(None), rtol=0, atol=0)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_gradient_that_is_not_finite_reaches_the_weights_for_the_loop_to_report(value):
    assert moved_by("soap", randn(3, 3), torch.full((2, 3, 3), value).double()).isnan().all()
