"""unpoolx compare"""

import sys
from collections.abc import Callable
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig

from unpoolx.api.config import as_overrides, compose, quote, recipe_of, typed_keys
from unpoolx.api.failures import explain
from unpoolx.api.training import settle
from unpoolx.commands.overrides import job_overrides
from unpoolx.commands.train import choose_sweep_folder
from unpoolx.comparison.plan import distinct, make_plan, name_of
from unpoolx.comparison.running import compare
from unpoolx.engine.build import resolved
from unpoolx.errors import UserError
from unpoolx.settings import check_limits

DEMO_WIDTH = 0.25


def run(
    config: DictConfig,
    on_start: Callable[[], None] = lambda: None,
    carry_out: Callable[..., Any] = compare,
) -> None:
    typed = typed_keys(job_overrides())
    for key, instead in {"decoder": "decoders=", "seed": "seeds=", "resume": "run_dir="}.items():
        if any(each.partition(".")[0] == key for each in typed):
            raise UserError(f"compare takes {instead} in place of {key}=.")
    choose_sweep_folder(config)
    if config.learning_rates is not None and "optim.lr" in typed:
        raise UserError("compare takes optim.lr= or learning_rates=, not both.")
    _settle(config, typed)
    models = {}
    if config.models is None:
        _narrow_demo(config, typed)
    elif "model" in typed:
        raise UserError("compare takes model= or models=, not both.")
    else:
        listed = distinct("models", resolved(config)["models"])
        models = {name_of(each): _config_of_model(each) for each in listed}
    if stop := carry_out(config, make_plan(config, models, "data.fold" in typed), on_start):
        sys.exit(128 + stop.signal if stop.signal else 0)


def _config_of_model(choice: Any) -> DictConfig:
    """What this command would compose with model=NAME: a model brings its decoder and its keys."""
    keys = (choice if isinstance(choice, dict) else {}) | {"name": name_of(choice)}
    decoders = {"decoders": [keys.pop("decoder")]} if "decoder" in keys else {}
    overrides = [*job_overrides(), *as_overrides({"model": keys} | decoders)]
    folders = [s.path for s in HydraConfig.get().runtime.config_sources if s.schema == "file"]
    search = f"hydra.searchpath=[{','.join(quote(f'file://{each}') for each in folders)}]"
    try:
        config = compose("compare", [*overrides, search], next(iter(folders), None))
    except HydraException as error:
        raise UserError(f"For {keys['name']}: {explain(error, 'compare', overrides)}") from error
    check_limits(config, "compare")
    _settle(config, typed_keys(overrides))
    _narrow_demo(config, typed_keys(overrides))
    return config


def _settle(config: DictConfig, typed: set[str]) -> None:
    """A rate from the search holds for a first stage too, as one that the user types does."""
    keys = typed if config.learning_rates is None else typed | {"optim.lr"}
    settle(config, keys, recipe_of(job_overrides()))


def _narrow_demo(config: DictConfig, typed: set[str]) -> None:
    """A demo is sized for one run of a few minutes, and a comparison has many."""
    is_demo = config.data.name == "scenes" and not HydraConfig.get().runtime.choices["experiment"]
    width = config.model.get("width")  # a user's model may count channels by that name
    if is_demo and "model.width" not in typed and isinstance(width, float) and width > DEMO_WIDTH:
        print(
            f"To finish in minutes, {config.model.name} has model.width={DEMO_WIDTH} on generated "
            f"scenes. For the full network, add model.width={width}."
        )
        config.model.width = DEMO_WIDTH
