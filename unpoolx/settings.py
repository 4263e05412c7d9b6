"""A config as a whole: its dotted keys, their types and their limits."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any, TypeVar, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unpoolx.checks import check_choice
from unpoolx.errors import UserError
from unpoolx.limits import LIMITS

Settings = TypeVar("Settings")


def parse(kind: type[Settings], section: str, values: Mapping[str, Any]) -> Settings:
    """An instance of the dataclass `kind`, with each value converted to its field's type."""
    fields = [field.name for field in dataclasses.fields(cast(Any, kind))]
    for key in values:
        check_choice(f"{section} key", key, fields)
    typed = OmegaConf.structured(kind)
    for key, value in values.items():
        try:
            typed[key] = value
        except OmegaConfBaseException as error:
            reason = str(error).splitlines()[0]
            raise UserError(f"{section}.{key} cannot be {value!r}: {reason}.") from error
    return cast(Settings, OmegaConf.to_object(typed))


def flatten(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain value, with its dotted key."""
    for key, value in section.items():
        if OmegaConf.is_config(value):
            value = OmegaConf.to_container(value, resolve=True)
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def check_limits(config: DictConfig | dict[str, Any], command: str = "") -> None:
    """Refuse a count or size above its limit, in the config or in any of its first stages."""
    stages = {"": config if isinstance(config, DictConfig) else OmegaConf.create(config)}
    while True:
        for keys, most in (LIMITS[""] | LIMITS.get(command, {})).items():
            _check(stages, keys.split(" x "), most)
        prefix, stage = list(stages.items())[-1]
        if not isinstance(earlier := _select(stage, "first_stage"), DictConfig):
            return
        stages[f"{prefix}first_stage."] = earlier


def _check(stages: dict[str, DictConfig], keys: list[str], most: int) -> None:
    found = dict(_find(stages, key) for key in keys)
    numbers = [number for value in found.values() for number in _numbers(value)]
    size = math.prod(numbers) if len(keys) > 1 else max(numbers, default=0)
    if size > most and _is_ours(stages, keys[0]):
        given = " x ".join(str(value) for value in found.values())
        raise UserError(f"{' x '.join(found)} is {given}, above the limit of {most:,}. Lower it.")


def _find(stages: dict[str, DictConfig], key: str) -> tuple[str, Any]:
    """The full name and the value of the innermost stage's key, which it may inherit."""
    for prefix, stage in reversed(stages.items()):
        if (value := _select(stage, key)) is not None:
            return prefix + key, value
    return key, None


def _select(config: DictConfig, key: str) -> Any:
    return OmegaConf.select(config, key, throw_on_resolution_failure=False)


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, int | float):
        yield value
    elif OmegaConf.is_list(value):
        for each in value:
            yield from _numbers(each)


def _is_ours(stages: dict[str, DictConfig], key: str) -> bool:
    """A user's own model or data set may mean anything by `width` or `size`."""
    group = key.partition(".")[0]
    if group not in ("model", "data"):
        return True
    name = _find(stages, f"{group}.name")[1]
    return (resources.files("unpoolx.configs") / group / f"{name}.yaml").is_file()
