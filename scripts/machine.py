"""The description of the machine and the code that goes with every published figure."""

import torch

from unpoolx.zoo.environment import current_commit, hardware


def setting(device: str | torch.device = "cpu") -> dict[str, str]:
    return {
        "hardware": hardware(device),
        "torch": str(torch.__version__),
        "commit": current_commit("results", "docs", "README.md"),
    }
