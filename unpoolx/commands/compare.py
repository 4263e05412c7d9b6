"""unpoolx compare"""

import sys
from collections.abc import Callable

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from unpoolx.api.config import typed_keys
from unpoolx.api.training import settle
from unpoolx.commands.overrides import job_overrides
from unpoolx.commands.train import choose_sweep_folder
from unpoolx.comparison.running import compare
from unpoolx.errors import UserError

DEMO_WIDTH = 0.25


def run(config: DictConfig, on_start: Callable[[], None] = lambda: None) -> None:
    typed = typed_keys(job_overrides())
    for key, instead in {"decoder": "decoders=", "seed": "seeds=", "resume": "run_dir="}.items():
        if any(each.partition(".")[0] == key for each in typed):
            raise UserError(f"compare takes {instead} in place of {key}=.")
    choose_sweep_folder(config)
    settle(config, typed)
    _narrow_demo(config, typed)
    if stop := compare(config, on_start):
        sys.exit(128 + stop.signal if stop.signal else 0)


def _narrow_demo(config: DictConfig, typed: set[str]) -> None:
    """A demo is sized for one run of a few minutes, and a comparison has many."""
    is_demo = config.data.name == "scenes" and not HydraConfig.get().runtime.choices["experiment"]
    width = config.model.get("width")  # a user's model may count channels by that name
    if is_demo and "model.width" not in typed and isinstance(width, float) and width > DEMO_WIDTH:
        print(
            f"To finish in minutes, these runs on generated scenes have model.width={DEMO_WIDTH}. "
            f"For the full network, add model.width={width}."
        )
        config.model.width = DEMO_WIDTH
