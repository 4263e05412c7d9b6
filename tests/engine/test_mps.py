"""What Apple's MPS is spared, checked without one."""

import pytest
import torch
from hydra import compose, initialize_config_module
from torch.utils._python_dispatch import TorchDispatchMode

from unpoolx import data, models, tasks
from unpoolx.engine.batches import to_device
from unpoolx.engine.distributed import join_world, keep_safe_layout
from unpoolx.engine.precision import choose_precision
from unpoolx.engine.settings import TrainerSettings
from unpoolx.errors import UserError
from unpoolx.ops.fused.setting import fusion
from unpoolx.settings import parse


@pytest.fixture
def mac(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)


@pytest.mark.usefixtures("mac")
def test_training_is_contiguous_and_in_float32():
    with initialize_config_module("unpoolx.configs", version_base="1.3"):
        trainer = dict(compose("train").trainer)
    layouts = [
        parse(TrainerSettings, "trainer", trainer | {"device": device}).channels_last
        for device in ("auto", "mps:0", "cpu")
    ]
    assert layouts == [False, False, True]
    assert choose_precision(trainer["precision"], torch.device("mps")) == torch.float32


@pytest.mark.usefixtures("mac")
def test_several_processes_are_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    with pytest.raises(UserError, match="cannot share a run on mps"), join_world("auto"):
        pass


@pytest.mark.parametrize(("device", "contiguous"), [("meta", True), ("cpu", False)])
def test_scoring_on_an_untried_device_is_contiguous(device, contiguous):
    conv = torch.nn.Conv2d(3, 4, 3).to(device, memory_format=torch.channels_last)
    keep_safe_layout(conv)
    batch = to_device({"image": torch.rand(2, 3, 4, 5)}, torch.device(device), True)
    assert conv.weight.is_contiguous() == batch["image"].is_contiguous() == contiguous


class Unsafe(TorchDispatchMode):
    """Finds float64, BatchNorm on a strided map, and padding of a tensor with five axes."""

    def __init__(self):
        super().__init__()
        self.found, self.norms = [], 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        tensors = [each for each in args if isinstance(each, torch.Tensor)]
        self.norms += "batch_norm_backward" in str(op)
        if (
            any(each.dtype == torch.float64 for each in tensors)
            or ("batch_norm" in str(op) and not all(each.is_contiguous() for each in tensors))
            or ("pad" in str(op) and tensors[0].ndim > 4)
        ):
            self.found.append(op)
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("name", ["segnet", "segnet_basic", "enet", "deconvnet"])
def test_a_contiguous_step_holds_nothing_that_mps_gets_wrong(name):
    task = tasks.create("segmentation", data.create("scenes", size=[37, 50]))
    model = models.create(name, width=1 / 16, **task.model_arguments())
    batch = task.collate([task.training_sample(index, 0) for index in range(2)])
    with fusion(False), Unsafe() as unsafe:
        sum(task.losses(model, batch).values()).backward()
    assert unsafe.norms
    assert not unsafe.found
