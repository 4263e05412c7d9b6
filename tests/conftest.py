import os
import shutil
from pathlib import Path

# Test processes share cores, where spinning OpenMP threads starve each other. Read on import.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when ONNX Runtime is imported

import pytest
import torch

from unpoolx.commands.main import run_command
from unpoolx.ops.fused import tiles
from unpoolx.ops.fused.layers_library import LIBRARY

pytest_plugins = ["tests.trained_models"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which are not part of the repository."""
    folder = os.environ.get("UNPOOLX_TEST_DATA")
    if not folder:
        pytest.skip("needs real data: set UNPOOLX_TEST_DATA")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny():
    """Overrides for a run that takes a fraction of a second."""
    return [
        "model=segnet_basic",
        "model.width=0.125",
        "data.size=[32,48]",
        "data.train_images=10",
        "data.val_images=5",
        "data.test_images=7",
        "trainer.max_steps=4",
        "trainer.batch_size=4",
        "trainer.eval_batch_size=4",
        "trainer.validate_every=100",
        "trainer.batch_norm_batches=2",
        "trainer.device=cpu",
        "trainer.workers=0",
    ]


@pytest.fixture(scope="session")
def train(tiny):
    """Runs the train command in this process, on the tiny settings, and returns the folder."""

    def run(folder, *overrides):
        run_command("train", [*tiny, f"run_dir={folder}", *overrides])
        return folder

    return run


@pytest.fixture(scope="session")
def finished_run(train, tmp_path_factory):
    """A run folder for tests to read, never to change."""
    return train(tmp_path_factory.mktemp("finished") / "run", "trainer.validate_every=2")


@pytest.fixture
def refusal():
    """Runs a command that must stop for a user's mistake, and returns its message."""

    def run(command, *arguments):
        with pytest.raises(SystemExit) as stopped:
            run_command(command, list(arguments))
        assert isinstance(stopped.value.code, str)  # printed, with exit status 1
        return stopped.value.code

    return run


@pytest.fixture
def tiny_keys():
    """The tiny run, as arguments of `unpoolx.train`."""
    return {
        "model": {"name": "segnet_basic", "width": 0.125},
        "data": {"size": (32, 48), "train_images": 10, "val_images": 5, "test_images": 7},
        "trainer": {
            "max_steps": 4,
            "batch_size": 4,
            "eval_batch_size": 4,
            "validate_every": 2,
            "batch_norm_batches": 2,
            "device": "cpu",
            "workers": 0,
        },
    }


@pytest.fixture(scope="session")
def compiler():
    path = shutil.which(os.environ.get("CXX", "c++"))
    if path is None:
        pytest.skip("needs a C++ compiler")
    return path


@pytest.fixture(scope="session")
def fused_kernels(compiler):
    """Where there is a compiler, a failed build fails the test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNPOOLX_BACKEND", "native")
        assert LIBRARY.load()


@pytest.fixture
def always_tiles(fused_kernels, monkeypatch):
    """The tiled kernels, also for maps too small to repay them."""
    monkeypatch.setattr(tiles, "pays", lambda *_: True)


@pytest.fixture(params=["tiles", "torch"])
def conv_route(request, monkeypatch):
    """Each of the two ways that a fused convolution can go."""
    if request.param == "tiles":
        request.getfixturevalue("always_tiles")
    else:
        monkeypatch.setattr(tiles, "pays", lambda *_: False)
    return request.param


@pytest.fixture
def torchscript():
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript, which MONAI needs too")


@pytest.fixture
def heavy():
    if not os.environ.get("UNPOOLX_TEST_HEAVY"):
        pytest.skip("takes minutes or gigabytes: set UNPOOLX_TEST_HEAVY=1")
