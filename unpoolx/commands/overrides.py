"""Prepares a command line for Hydra, so that paths and names stay what they are."""

import os
import re
from pathlib import Path
from typing import cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from unpoolx.api.config import adapt, quote
from unpoolx.engine.interpolation import escape

OUTPUT_KEYS = {"run_dir", "out", "sheet", "per_image", "spec_out"}
PATH_KEYS = OUTPUT_KEYS | {"root", "resume", "init", "checkpoint", "input", "pretrained", "source"}
PATH_KEYS |= {"predictions", "spec"}
PATH_KEYS |= {"images", "masks", "group"}  # patterns of paths
NAME_LISTS = {"classes", "ignore"}
TABLE_SUFFIXES = (".txt", ".csv", ".tsv", ".json")
LIST_ITEM = re.compile(r""""[^"]*"|'[^']*'|[^][,\s]([^][,]*[^][,\s])?""")


def prepare(command: str, arguments: list[str]) -> list[str]:
    """The arguments as Hydra is to see them."""
    sweeping = not {"-m", "--multirun"}.isdisjoint(arguments)
    arguments = [_protect(argument, sweeping) for argument in arguments]
    given = {key: value for key, _, value in (each.partition("=") for each in arguments)}
    if sweeping and "${" not in given.get("run_dir", "${") and "hydra.sweep.dir" not in given:
        arguments = _with_override(arguments, f"hydra.sweep.dir={given['run_dir']}")
    return adapt(command, arguments)


def _with_override(arguments: list[str], override: str) -> list[str]:
    """Hydra wants all overrides side by side, with no flag between them."""
    first = next(k for k, each in enumerate(arguments) if "=" in each and each[0] != "-")
    return [*arguments[:first], override, *arguments[first:]]


def _protect(argument: str, sweeping: bool) -> str:
    """Quote a path, whose spaces, brackets, commas and accents Hydra would take for syntax."""
    key, equals, value = argument.partition("=")
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    if not equals or key.startswith("-") or quoted or value in ("", "null"):
        return argument
    name = key.lstrip("+").rpartition(".")[2]
    if name == "pretrained" and value.lower() in ("true", "false"):
        return argument
    exists = _exists(value)
    is_table = name == "classes" and value.lower().endswith(TABLE_SUFFIXES)
    if name == "checkpoint" and value[0] + value[-1] == "[]" and not exists:  # an ensemble
        return f"{key}={LIST_ITEM.sub(_protect_path, value)}"
    if name in PATH_KEYS or name.endswith("_root") or is_table:
        swept = sweeping and "," in value and not exists and name not in OUTPUT_KEYS
        values = [*map(os.path.expanduser, value.split(",") if swept else [value])]
    elif (exists and ("/" in value or not _is_single_value(argument))) or _is_text(argument):
        values = [value]
    elif name in NAME_LISTS and value.startswith("[") and not _is_records(argument):
        return f"{key}={LIST_ITEM.sub(_protect_item, value)}"
    else:
        return argument
    return f"{key}={','.join(quote(escape(each) if _exists(each) else each) for each in values)}"


def _protect_path(item: re.Match[str]) -> str:
    path = item[0]
    return path if path[0] in "'\"" else quote(escape(path) if _exists(path) else path)


def _protect_item(item: re.Match[str]) -> str:
    """Quote a name that Hydra would refuse, or would respell as it does 1.50 and true."""
    text = item[0]
    is_plain = text[0] in "'\"" or re.fullmatch(r"-?\d+", text) or "${" in text
    return text if is_plain and _is_single_value(f"key=[{text}]") else quote(text)


def _is_records(argument: str) -> bool:
    """Whether Hydra takes it for a list of mappings, or a list with escapes."""
    return bool(re.search(r"[{\\]", argument)) and _is_single_value(argument)


def _exists(path: str) -> bool:
    try:
        return Path(path).expanduser().exists()
    except (OSError, RuntimeError, ValueError):
        return False


def _is_single_value(argument: str) -> bool:
    try:
        return not OverridesParser.create().parse_override(argument).is_sweep_override()
    except HydraException:
        return False


def _is_text(argument: str) -> bool:
    """Whether the value is no attempt at Hydra's syntax, yet its parser refuses it."""
    value = argument.partition("=")[2]
    return value[0] not in "[{" and not set(value) & set(",(") and not _is_single_value(argument)


def as_typed(override: str) -> str:
    """Without the quotes that `prepare` would add again."""
    bare = re.sub(r"='(.*)'$", r"=\1", override, count=1)
    return bare if _protect(bare, sweeping=False) == override else override


def job_overrides() -> list[str]:
    """What the user typed, or this job's share of a sweep."""
    # Unresolved, or a path's escaped ${ would come back as an interpolation.
    return cast(list[str], OmegaConf.to_container(HydraConfig.get().overrides.task))
