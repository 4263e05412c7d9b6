"""The zoo's models under torch.fx and torch's quantisation."""

import pytest
import torch
from torch import fx, nn
from torch.fx.experimental.optimization import fuse

from unpoolx import models, registry
from unpoolx.errors import UserError

SMALL = {
    "segnet": {"width": 1 / 16},
    "segnet_basic": {"width": 1 / 16},
    "enet": {"width": 1 / 4},
    "bayesian_segnet": {"width": 1 / 16},
    "deconvnet": {"width": 1 / 32},
    "fcn": {"width": 1 / 32},
    "unet": {"width": 1 / 32},
    "swwae": {"channels": 3, "maps": [[4, 4], [4]]},
    "conv_autoencoder": {"channels": 3},
}
CASES = [
    *((name, {}) for name in SMALL),
    *(("segnet_basic", {"decoder": name}) for name in registry.names("decoder")),
    *(("enet", {"decoder": name}) for name in ("skip", "index")),
    ("enet", {"encoder_only": True}),
    ("segnet_basic", {"variant": "fcn"}),
    ("segnet_basic", {"variant": "encoder_addition"}),
]


def small(name, **arguments):
    return models.create(name, **SMALL[name] | arguments).double().eval()


@pytest.mark.parametrize(("name", "arguments"), CASES, ids=str)
def test_one_trace_serves_odd_and_even_sizes(name, arguments):
    model = small(name, **arguments)
    traced = fx.symbolic_trace(model)
    for size in (32, 48), (37, 35):
        x = torch.rand(2, 3, *size).double()
        torch.testing.assert_close(traced(x), model(x))


@pytest.mark.parametrize("name", ["segnet_basic", "enet"])
def test_a_trace_normalises_the_bands_once(name):
    model = small(name, band_statistics={"mean": [900.0, 20.0], "std": [300.0, 4.0]})
    x = 1000 * torch.rand(1, 2, 32, 32).double()
    for root in model, nn.Sequential(model):
        torch.testing.assert_close(fx.symbolic_trace(root)(x), model(x))


def test_a_trace_still_refuses_bytes():
    with pytest.raises(UserError, match="Divide bytes by 255"):
        fx.symbolic_trace(small("enet"))(torch.zeros(1, 3, 8, 8, dtype=torch.uint8))


def test_the_generator_traces_and_gives_details_only_if_traced_for_them():
    model = models.create("generator", num_classes=3, size=16, width=1 / 16)
    inputs = torch.tensor([0, 2]), torch.rand(2, 2)
    traced = fx.symbolic_trace(model)
    torch.testing.assert_close(traced(*inputs), model(*inputs))
    with pytest.raises(UserError, match="concrete_args"):
        traced(*inputs, details=True)


@pytest.mark.parametrize("name", ["segnet", "enet"])
def test_fx_folds_every_norm_that_follows_a_convolution(name):
    model, x = small(name), torch.rand(1, 3, 32, 32).double()
    fused = fuse(model)
    called = [fused.get_submodule(n.target) for n in fused.graph.nodes if n.op == "call_module"]
    # ENet has one after a concatenation, and two after transposed convolutions.
    assert sum(type(layer) is nn.BatchNorm2d for layer in called) == (3 if name == "enet" else 0)
    torch.testing.assert_close(fused(x), model(x))


@pytest.mark.filterwarnings("ignore")  # torch.ao.quantization is deprecated
@pytest.mark.parametrize("name", ["segnet", "enet", "unet"])
def test_quantisation_aware_training_runs_every_convolution_quantised(name):
    model = small(name).float().train()
    model.qconfig = torch.ao.quantization.get_default_qat_qconfig("qnnpack", version=0)
    prepared = torch.ao.quantization.prepare_qat(model)
    prepared(torch.rand(2, 3, 32, 32))
    convs = [layer for layer in prepared.modules() if isinstance(layer, nn.Conv2d)]
    observers = [conv.weight_fake_quant.activation_post_process for conv in convs]
    assert observers and all(each.max_val.isfinite() for each in observers)


@pytest.mark.parametrize(("name", "arguments"), CASES, ids=str)
def test_torchs_layers_are_as_torch_makes_them(name, arguments):
    for layer in small(name, **arguments).modules():
        if type(layer).__module__.startswith("torch"):
            assert type(layer) is getattr(nn, type(layer).__name__)
            assert layer._compiled_call_impl is None
