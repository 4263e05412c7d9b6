import pytest

from unpoolx.ops.fused import tiles
from unpoolx.ops.fused.layers_library import LIBRARY


@pytest.fixture(scope="session")
def fused_kernels(compiler):
    """Where there is a compiler, a failed build fails the test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNPOOLX_BACKEND", "native")
        assert tiles.available() and LIBRARY.load()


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
