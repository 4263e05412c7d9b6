"""Turns the exceptions that a user can cause into a message with the cause and the fix."""

import re
from importlib import resources

from hydra import compose, initialize_config_module
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unpoolx.commands.overrides import RESUMED
from unpoolx.errors import UserError, unknown_choice

OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc")
LOST_WORKER = re.compile(r"DataLoader worker .* (signal: (Killed|Bus error)|exited unexpectedly\Z)")
LOST_RANK = re.compile(r"Connection (closed|reset) by peer|Broken pipe|Timed out waiting")


def explain(error: Exception, config_name: str, overrides: list[str]) -> str | None:
    """None for what must be a fault in unpoolx, and so deserves its traceback."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, HydraException):
        return _explain_config(error, config_name, overrides)
    if isinstance(error, OmegaConfBaseException):
        return f"{error.full_key or 'The config'}: {str(error).splitlines()[0]}."
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
    text, trains = str(error), config_name in ("train", "compare", RESUMED)
    if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(text):
        if config_name == "predict":
            return "Out of memory. Lower tile=, or have the model see less with size=[H,W]."
        if not trains:
            return "Out of memory. Lower batch_size, or the size of the images."
        return (
            "Out of memory. Lower trainer.batch_size (raising trainer.accumulate keeps the samples "
            "a step) or trainer.eval_batch_size, use smaller images (augment.crop=[H,W] or "
            "task.size=[H,W]), or lower model.width."
        )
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


def _groups() -> set[str]:
    folders = resources.files("unpoolx.configs").iterdir()
    return {folder.name for folder in folders if folder.is_dir()}


def _explain_config(error: HydraException, config_name: str, overrides: list[str]) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, given = error.missing_cfg_file.rpartition("/")
        return str(unknown_choice(group, given, error.options))
    if isinstance(error, OverrideParseException):
        return f"Cannot read '{error.override}'. Write key=value, and a list as 'key=[1,2]'."
    if found := re.match(r"Could not override '([^']+)'", text):
        key = found[1]
        if config_name == RESUMED and key in _groups():
            return f"A resumed run keeps its {key}: leave out {key}=. Single keys can be changed."
        if message := _explain_key(key, config_name, overrides):
            return message
    return text.partition("\nConfig search path:")[0].strip()


def _explain_key(key: str, config_name: str, overrides: list[str]) -> str | None:
    choices = [each for each in overrides if each.partition("=")[0] in _groups() - {key}]
    try:
        with initialize_config_module("unpoolx.configs", version_base="1.3"):
            section = compose(config_name, choices)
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
    if config_name == "train" and not prefix:
        keys.append("experiment")
    return None if prefix + name in keys else str(unknown_choice("key", prefix + name, keys))
