"""The description of the machine and the code that goes with every published figure."""

import platform
import re
import subprocess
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


def current_commit(*records: str) -> str:
    """Marked as dirty if anything has changed but these paths, which hold what is measured."""

    def git(*arguments: str) -> str:
        root = Path(__file__).parents[1]
        return subprocess.check_output(["git", *arguments], cwd=root, text=True).strip()

    try:
        changed = git("status", "--porcelain", "--", ".", *(f":!{each}" for each in records))
        return git("rev-parse", "--short=10", "HEAD") + ("-dirty" if changed else "")
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def setting(device: str | torch.device = "cpu") -> dict[str, str]:
    return {
        "hardware": hardware(device),
        "torch": str(torch.__version__),
        "commit": current_commit("results", "docs", "README.md"),
    }
