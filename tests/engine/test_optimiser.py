import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from unpoolx.engine.optimiser import Optimiser, OptimiserSettings
from unpoolx.engine.schedule import Schedule
from unpoolx.errors import UserError


@pytest.mark.parametrize(
    ("schedule", "scheduler"),
    [
        (Schedule("constant"), lambda o: lr_scheduler.ConstantLR(o, 1.0)),
        (Schedule("constant", milestones=[0.5]), lambda o: lr_scheduler.ConstantLR(o, 1.0)),
        (Schedule("cosine"), lambda o: lr_scheduler.CosineAnnealingLR(o, 30)),
        (Schedule("poly", power=0.9), lambda o: lr_scheduler.PolynomialLR(o, 30, 0.9)),
        (Schedule("step", milestones=[1 / 3, 2 / 3]), lambda o: lr_scheduler.StepLR(o, 10)),
    ],
)
def test_schedules_match_torchs(schedule, scheduler):
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler = scheduler(optimiser)
    for step in range(30):
        assert schedule(step, 30) == pytest.approx(scheduler.get_last_lr()[0])
        optimiser.step()
        scheduler.step()


def test_each_milestone_may_have_its_own_factor():
    schedule = Schedule("step", milestones=[0.25, 0.5], factor=[0.5, 0.125])
    assert [schedule(step, 4) for step in range(4)] == [1, 0.5, 0.0625, 0.0625]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("SGD", {"momentum": 0.8}),
        ("SGD", {"momentum": 0.8, "dampening": 0.5}),
        ("Adam", {"betas": [0.5, 0.7], "eps": 0.1}),
        ("AdamW", {"betas": [0.5, 0.7], "eps": 0.1}),
    ],
)
def test_each_key_reaches_torchs_optimiser(name, keys):
    layer = nn.Linear(3, 1, bias=False)
    weight = layer.weight.detach().clone()
    ours = Optimiser(layer, OptimiserSettings(name.lower(), 0.1, 0.3, **keys)).torch
    theirs = getattr(torch.optim, name)([weight], 0.1, weight_decay=0.3, **keys)
    for gradient in torch.randn(3, 1, 3):
        layer.weight.grad, weight.grad = gradient.clone(), gradient.clone()
        ours.step()
        theirs.step()
    torch.testing.assert_close(layer.weight, weight)


def test_warm_up_rises_to_the_full_rate():
    schedule = Schedule("cosine", warmup=0.3)
    assert [schedule(step, 10) for step in range(4)] == [0.25, 0.5, 0.75, 1.0]


@pytest.mark.parametrize("norm", [nn.BatchNorm2d(2), nn.GroupNorm(1, 2), nn.LayerNorm(2)])
def test_every_kind_of_norm_is_spared_the_decay(norm):
    optimiser = Optimiser(norm, OptimiserSettings("adamw", 0.2, 0.5, no_decay=["norm_scale"]))
    norm.weight.grad = torch.zeros(2)
    optimiser.torch.step()
    assert norm.weight.tolist() == [1, 1]


def test_biases_can_have_twice_the_rate_and_no_decay():
    model = nn.Sequential(nn.Conv2d(1, 1, 1), nn.BatchNorm2d(1), nn.PReLU())
    settings = OptimiserSettings("sgd", 0.2, 0.5, no_decay=["bias", "slope"], bias_lr_factor=2)
    optimiser = Optimiser(model, settings)
    for parameter in model.parameters():
        nn.init.ones_(parameter)
        parameter.grad = torch.ones_like(parameter)
    optimiser.set_rate(0.5)
    optimiser.torch.step()
    moved = [1 - parameter.item() for parameter in model.parameters()]
    assert moved == pytest.approx([0.15, 0.2, 0.15, 0.15, 0.1])


def test_the_encoder_can_have_a_rate_of_its_own():
    model = nn.ModuleDict({name: nn.Linear(1, 1) for name in ("encoder", "encoder_head")})
    settings = OptimiserSettings("sgd", 0.2, bias_lr_factor=2, encoder_lr_factor=0.25)
    optimiser = Optimiser(model, settings)
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
        parameter.grad = -torch.ones_like(parameter)
    optimiser.set_rate(1)
    optimiser.torch.step()
    assert [each.item() for each in model.parameters()] == pytest.approx([0.05, 0.1, 0.2, 0.4])
    with pytest.raises(UserError, match="a part named encoder"):
        Optimiser(nn.Linear(1, 1), settings)
