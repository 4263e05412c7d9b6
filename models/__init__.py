"""The model zoo: ``create("segnet", num_classes=11, decoder="switch")``."""

if __name__ != "unpoolx.models":
    raise ImportError("Import this package as `from unpoolx import models`, not `import models`.")

from unpoolx.models.decoders import Decoder
from unpoolx.models.registry import create, names

__all__ = ["Decoder", "create", "names"]
