import pytest
import torch


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def native_backend(compiler, monkeypatch):
    """Where there is a compiler, a failed build fails the test instead of falling back."""
    monkeypatch.setenv("UNPOOLX_BACKEND", "native")


@pytest.fixture(params=["native", "reference"])
def each_backend(request, monkeypatch):
    if request.param == "native":
        request.getfixturevalue("compiler")
    monkeypatch.setenv("UNPOOLX_BACKEND", request.param)
