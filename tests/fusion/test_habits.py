"""What people do with PyTorch models, done to fused ones and to plain ones."""

import copy
import functools
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

from unpoolx import models
from unpoolx.fusion import run as run_fused
from unpoolx.models.blocks import ConvBlock, he_conv
from unpoolx.ops.fused.loss import summed_cross_entropy
from unpoolx.ops.fused.setting import enabled, fusion

pytestmark = pytest.mark.usefixtures("always_tiles")


@pytest.fixture(params=[("enet", 1 / 4), ("segnet_basic", 3 / 64)], ids=lambda each: each[0])
def model(request):
    name, width = request.param
    return models.create(name, num_classes=3, width=width).double()


def assert_fused_is_plain(model, habit):
    """`habit(model, image)` gives the same result, gradients and statistics either way."""
    outcomes = []
    for on in (True, False):
        torch.manual_seed(1)
        own, image = copy.deepcopy(model), torch.rand(2, 3, 17, 34).double().requires_grad_()
        with fusion(on):
            result = habit(own, image)
            if result.requires_grad:
                result.square().mean().backward()
        grads = [each.grad for each in (image, *own.parameters())]
        outcomes.append([result, *grads, *own.buffers()])
    for found, expected in zip(*outcomes, strict=True):
        atol = 0 if expected is None else 1e-7 * max(1, expected.abs().max().item())
        torch.testing.assert_close(found, expected, rtol=0, atol=atol)


def convolutions(model):
    return [module for module in model.modules() if isinstance(module, nn.Conv2d)]


def gradients_in_eval_mode(model, image):
    return model.eval()(image)


def some_frozen_parameters(model, image):
    for index, parameter in enumerate(model.parameters()):
        parameter.requires_grad_(index % 3 == 1)
    return model(image.detach())


def two_backward_passes_and_an_edit_in_place(model, image):
    logits = model(image).mul_(2)
    logits.sum().backward(retain_graph=True)
    return logits


def a_gradient_penalty(model, image):
    return torch.autograd.grad(model(image).square().mean(), image, create_graph=True)[0]


def activation_checkpointing(model, image):
    return checkpoint(model, image, use_reentrant=False)


def a_pickled_copy(model, image):
    model(image)
    return pickle.loads(pickle.dumps(model))(image)


def inference_on_several_threads(model, image):
    with ThreadPoolExecutor(3) as pool:
        images = [image.detach() / count for count in (1, 2, 3)]
        return torch.cat(list(pool.map(torch.inference_mode()(model.eval().forward), images)))


def a_patched_forward(model, image):
    for conv in convolutions(model):
        conv.forward = functools.partial(lambda conv, x: nn.Conv2d.forward(conv, x) / 2, conv)
    return model.eval()(image)


def settings_assigned_as_one_number(model, image):
    for conv in convolutions(model):
        conv.stride = conv.stride[0]
    return model(image)


@pytest.mark.parametrize(
    "habit",
    [
        gradients_in_eval_mode,
        some_frozen_parameters,
        two_backward_passes_and_an_edit_in_place,
        a_gradient_penalty,
        activation_checkpointing,
        a_pickled_copy,
        inference_on_several_threads,
        a_patched_forward,
        settings_assigned_as_one_number,
    ],
)
def test_fused_is_plain(model, habit):
    assert_fused_is_plain(model, habit)


def test_a_new_head_may_work_in_place():
    model = models.create("segnet_basic", width=3 / 64).double()
    model.classifier = nn.Sequential(nn.Dropout2d(inplace=True), model.classifier)
    assert_fused_is_plain(model, nn.Module.__call__)


@pytest.mark.parametrize("around", ["checkpoint", "offloading"])
def test_checkpoints_that_replay_on_a_copy_of_their_input(around):
    def habit(blocks, image):
        run = functools.partial(checkpoint_sequential, blocks, 3, use_reentrant=False)
        if around == "checkpoint":
            return checkpoint(run, image, use_reentrant=False)
        with torch.autograd.graph.save_on_cpu():
            return run(image)

    blocks = nn.Sequential(*(ConvBlock(he_conv(3, 3, 3)) for _ in range(3)))
    assert_fused_is_plain(blocks.double(), habit)


def test_a_weight_of_a_tensor_subclass_meets_torchs_own_op():
    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = nn.Parameter.__torch_function__(function, types, args, kwargs or {})
            return 2 * result if function is torch.conv2d else result

    conv, x = nn.Conv2d(2, 2, 1), torch.randn(1, 2, 3, 3)
    expected = 2 * conv(x)
    weight = conv.weight.detach().as_subclass(Doubling)
    del conv.weight
    conv.register_buffer("weight", weight)
    torch.testing.assert_close(run_fused([conv], x), expected)


def test_a_hook_on_the_logits_runs_once_when_the_gradient_has_a_graph():
    leaf = torch.zeros(1, 2, 1, 1, requires_grad=True)
    logits = leaf.clone()
    logits.register_hook(lambda grad: 3 * grad)
    loss = summed_cross_entropy(logits, torch.zeros(1, 1, 1).long(), torch.ones(2), 255)
    (grad,) = torch.autograd.grad(loss, leaf, create_graph=True)
    assert grad.flatten().tolist() == pytest.approx([-1.5, 1.5])


def test_the_reference_backend(model, monkeypatch):
    monkeypatch.setenv("UNPOOLX_BACKEND", "reference")
    assert_fused_is_plain(model, nn.Module.__call__)


def test_plain_layers_train_in_bfloat16(model):
    with fusion(False), torch.autocast("cpu", torch.bfloat16):
        logits = model.float()(torch.rand(2, 3, 17, 34))
    logits.float().square().mean().backward()
    assert logits.dtype == torch.bfloat16
    assert all(each.grad.isfinite().all() for each in model.parameters())


def test_a_training_pass_compiles_as_one_graph(model):
    def habit(model, image):
        if enabled():
            model = torch.compile(model, backend="eager", fullgraph=True)
        return model(image)

    torch.compiler.reset()
    assert_fused_is_plain(model, habit)


def test_steps_leave_no_tensors_behind_even_without_the_collector(model):
    def count_after_steps():
        model(image).sum().backward()
        model(image)  # a graph that no backward pass frees
        return sum(type(each) is torch.Tensor for each in gc.get_objects())

    image = torch.rand(2, 3, 17, 34).double()
    gc.disable()
    try:
        assert count_after_steps() == count_after_steps()
    finally:
        gc.enable()
