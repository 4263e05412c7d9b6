"""The C++ shortcut of plain eager calls, against the general route and torch's own ops."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from unpoolx import ops
from unpoolx.ops import eager


@pytest.fixture
def x(native_backend, device):
    x = torch.randn(2, 3, 5, 6, dtype=torch.float64, device=device)
    eager.enable(x)
    return x.requires_grad_()


def round_trip(x):
    return ops.max_unpool(*ops.max_pool2d(x, 2))


def torchs_round_trip(x):
    return F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape[2:])


def test_plain_calls_and_their_gradients_are_native(x):
    y, switches = ops.max_pool2d(x, 2)
    results = y, ops.max_unpool(y, switches), ops.pool_at(x, switches), ops.zero_unpool(y, 2)
    assert {type(each.grad_fn).__name__ for each in results} == {"CppFunction"}
    assert torch.autograd.gradgradcheck(lambda x: round_trip(x).square(), x, fast_mode=True)
    with pytest.raises(dataclasses.FrozenInstanceError):
        switches.channels = 1


def a_tangent(function, x):
    y = function(x)
    with forward_ad.dual_level():
        grad = forward_ad.make_dual(torch.ones_like(y), y.detach().cos())
        return forward_ad.unpack_dual(torch.autograd.grad(y, x, grad)[0]).tangent


def a_batch(function, x):
    y = function(x)
    return torch.autograd.grad(y, x, torch.stack([y, y.cos()]), is_grads_batched=True)


def a_counter(function, x):
    y = function(x)
    with FlopCounterMode(display=False):
        return torch.autograd.grad(y, x, y)


def a_checkpoint(function, x):
    y = checkpoint(function, x, use_reentrant=False)
    return torch.autograd.grad(y, x, y)


@pytest.mark.parametrize("gradient_with", [a_tangent, a_batch, a_counter, a_checkpoint])
def test_a_plain_forward_pass_takes_any_backward_pass(x, gradient_with):
    torch.testing.assert_close(gradient_with(round_trip, x), gradient_with(torchs_round_trip, x))


def test_the_switches_are_freed_and_guarded_like_any_saved_tensor(x):
    y, switches = ops.max_pool2d(x, 2)
    y.sum().backward()
    with pytest.raises(RuntimeError, match="second time"):
        y.sum().backward()
    y, switches = ops.max_pool2d(x, 2)
    switches.packed.zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_the_reference_backend_can_still_be_chosen(x, monkeypatch):
    monkeypatch.setenv("UNPOOLX_BACKEND", "reference")
    assert eager.max_pool(2, x, 2, None, 0, 1, False) is None
