"""The description of this machine that goes with every published figure."""

import platform
import re
from pathlib import Path

import torch

from unpoolx.engine.world import threads_in_use


def hardware(device: str | torch.device = "cpu") -> str:
    if torch.device(device).type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    name = found[1] if found else platform.processor() or platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()}), {threads_in_use()}"
