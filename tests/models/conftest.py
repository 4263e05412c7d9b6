import pytest

from unpoolx import registry


@pytest.fixture
def own_registry(monkeypatch):
    """A registry that forgets what the test adds."""
    for kind in ("model", "decoder"):
        registry.names(kind)
        monkeypatch.setitem(registry._PARTS, kind, dict(registry._PARTS[kind]))
