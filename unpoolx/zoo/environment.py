"""The machine and the code that a figure comes from."""

import json
import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from unpoolx.comparison.records import RECORD
from unpoolx.engine.distributed import threads_in_use
from unpoolx.engine.run_folder import LAST
from unpoolx.errors import UserError

FILE = "circumstances.json"
CLONE = Path(__file__).resolve().parents[2]  # or site-packages
RECORDS = ("results", "weights", "docs", "README.md")  # what recording a row changes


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
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.check_output(command, cwd=CLONE, text=True).strip()

    try:
        if not (CLONE / ".git").exists():  # git would find the repository round a user's venv
            return f"unpoolx {metadata.version('unpoolx')}"
        changed = git("status", "--porcelain", "--", ".", *(f":!{each}" for each in records))
        return git("rev-parse", "--short=10", "HEAD") + ("-dirty" if changed else "")
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        return "unknown"


def of_run(folder: Path, machine: str, busy: bool) -> dict[str, Any]:
    """Where and when the run trained. Its folder keeps them, as it may take several commands."""
    has_trained = any(folder.rglob(LAST)) or any(folder.rglob(RECORD))
    now = {"commit": current_commit(*RECORDS), "hardware": machine, "torch": str(torch.__version__)}
    about = _read(folder / FILE) if (folder / FILE).exists() else {}
    if not (about and has_trained):
        return now | {"busy_machine": busy}
    if "finished" not in about:
        about["busy_machine"] |= busy
        for key, value in now.items():
            if value not in about[key].split("; "):
                about[key] += f"; {value}"
    return about


def _read(file: Path) -> dict[str, Any]:
    with suppress(ValueError):
        about = json.loads(file.read_bytes())
        if isinstance(about, dict) and {"commit", "hardware", "torch"} <= about.keys():
            return about
    raise UserError(f"A row would replace {file}. Move it, or name another run_dir.")
