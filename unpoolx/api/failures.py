"""Turns the exceptions that a user can cause into a message with the cause and the fix."""

import re

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unpoolx import registry
from unpoolx.api.config import PART_GROUPS, compose, groups, is_resumed
from unpoolx.errors import UserError, unknown_choice

SMALLER = {
    "eval": "Lower batch_size or workers, or have the model see less with task.size=[H,W]",
    "predict": "Lower tile=, or have the model see less with size=[H,W]",
    "export": "Lower size=[H,W], batch_size or max_images",
    "render": "Lower frames",
    "visualize": "Lower channels, top or max_images",
}
OUT_OF_MEMORY = re.compile(
    r"out of memory|(can't|[Cc]annot) allocate memory|not enough memory|bad_alloc"
)
LOST_WORKER = re.compile(r"DataLoader worker .* (signal: (Killed|Bus error)|exited unexpectedly\Z)")
LOST_RANK = re.compile(r"Connection (closed|reset) by peer|Broken pipe|Timed out waiting")


def explain(error: Exception, command: str, overrides: list[str]) -> str | None:
    """None for what must be a fault in unpoolx, and so deserves its traceback."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, HydraException):
        return _explain_config(error, command, overrides)
    if isinstance(error, OmegaConfBaseException):
        return f"{error.full_key or 'The config'}: {str(error).splitlines()[0]}."
    text, trains = str(error), command in ("train", "compare")
    if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(text):
        if not trains:
            return f"Out of memory. {SMALLER.get(command, 'Use smaller images')}."
        return (
            "Out of memory. Lower trainer.batch_size (raising trainer.accumulate keeps the samples "
            "a step) or trainer.eval_batch_size, use smaller images (augment.crop=[H,W] or "
            "task.size=[H,W]), or lower trainer.workers or model.width."
        )
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
    if isinstance(error, RuntimeError) and LOST_WORKER.search(text):
        key = "trainer.workers" if trains else "workers"
        return (
            "A loader process was killed, most likely for want of memory or of shared memory "
            f"(Docker's --shm-size). Lower {key}; {key}=0 needs no shared memory."
        )
    if isinstance(error, RuntimeError) and LOST_RANK.search(text):
        return "Another process of this run has died; see its output. Go on with resume=."
    if "Expected more than 1 value per channel" in text:
        return (
            "BatchNorm has a single value to normalise, as the deepest map is 1x1. Raise "
            "trainer.batch_size to two for each process, use larger images, or set "
            "trainer.batch_norm=frozen."
        )
    return None


def _explain_config(error: HydraException, command: str, overrides: list[str]) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, given = error.missing_cfg_file.rpartition("/")
        hint = f" {registry.how_to_supply(group)}" if group in PART_GROUPS else ""
        return f"{unknown_choice(group, given, error.options)}{hint}"
    if isinstance(error, OverrideParseException):
        return f"Cannot read '{error.override}'. Write key=value, and a list as 'key=[1,2]'."
    if found := re.match(r"Could not override '([^']+)'", text):
        key = found[1]
        if is_resumed(command, overrides) and key in groups():
            return f"A resumed run keeps its {key}: leave out {key}=. Single keys can be changed."
        if message := _explain_key(key, command, overrides):
            return message
    return text.partition("\nConfig search path:")[0].strip()


def _explain_key(key: str, command: str, overrides: list[str]) -> str | None:
    kept = groups() - {key} | {"resume", "hydra.searchpath"}
    try:
        section = compose(command, [each for each in overrides if each.partition("=")[0] in kept])
    except HydraException:
        return None
    *parents, name = key.split(".")
    prefix = ""
    for parent in parents:
        child = OmegaConf.select(section, parent, throw_on_resolution_failure=False)
        if not isinstance(child, DictConfig):
            name = parent
            break
        section, prefix = child, f"{prefix}{parent}."
    keys = [f"{prefix}{each!s}" for each in section]
    if command == "train" and not prefix:
        keys.append("experiment")
    return None if prefix + name in keys else str(unknown_choice("key", prefix + name, keys))
