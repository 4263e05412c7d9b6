"""The fused cross-entropy against torch's."""

import pytest
import torch
import torch.nn.functional as F

from unpoolx.ops.fused.loss import summed_cross_entropy

pytestmark = pytest.mark.usefixtures("fused_kernels")


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 11, 37, 53), (1, 150, 5, 9)])
@pytest.mark.parametrize("spread", [1, 100])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_cross_entropy_matches_torch(shape, spread, layout):
    logits = (torch.randn(shape) * spread).contiguous(memory_format=layout).requires_grad_()
    labels, weights = torch.randint(shape[1], (shape[0], *shape[2:])), torch.rand(shape[1])
    labels[:, 1::3, ::2] = 255
    loss = summed_cross_entropy(logits, labels, weights, 255)
    assert type(loss.grad_fn).__name__ == "_CrossEntropyBackward"
    expected = F.cross_entropy(
        logits.double(), labels, weights.double(), ignore_index=255, reduction="sum"
    )
    torch.testing.assert_close(loss, expected.float())
    (expected_grad,) = torch.autograd.grad(expected * 3, logits)
    for create_graph in (True, False):
        (grad,) = torch.autograd.grad(loss * 3, logits, create_graph=create_graph)
        torch.testing.assert_close(grad, expected_grad, rtol=1e-5, atol=1e-6)
        assert grad.requires_grad == create_graph


def test_cross_entropy_of_bad_input():
    logits, labels, weights = torch.zeros(1, 3, 2, 2), torch.zeros(1, 2, 2).long(), torch.ones(3)
    for label in (3, -1):
        with pytest.raises(IndexError, match=f"Target {label} is out of bounds"):
            summed_cross_entropy(logits, labels + label, weights, 255)
    assert summed_cross_entropy(logits, labels + 255, weights, 255) == 0
    logits[0, 1] = -torch.inf
    assert summed_cross_entropy(logits, labels, weights, 255) == pytest.approx(4 * 0.6931472)
    for special in (torch.nan, torch.inf):
        logits[0, 2, 0, 0] = special
        assert summed_cross_entropy(logits, labels, weights, 255).isnan()
