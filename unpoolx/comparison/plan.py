"""The runs of a comparison: one for each model, decoder, fold and seed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from unpoolx import registry
from unpoolx.checks import check_count
from unpoolx.comparison import records
from unpoolx.data.roots import is_location
from unpoolx.engine import run_folder
from unpoolx.engine.build import Config, merged, require_seed, resolved
from unpoolx.engine.interpolation import escape
from unpoolx.engine.resuming import changes_to_result
from unpoolx.errors import UserError
from unpoolx.limits import limit

MAX_LISTED = 100
# The keys that train lacks.
OWN_KEYS = ("models", "decoders", "seeds", "learning_rates", "search_steps", "split", "show_inputs")
DECODERS, SEEDS = ["switch", "zero", "transpose"], [0, 1, 2]


@dataclass
class Variant:
    """A row of the table. `model` is None where only decoders are compared."""

    title: str
    model: str | None
    decoder: Config
    config: DictConfig
    rate: float | None = None  # in place of the config's, in or after a search
    steps: int | None = None  # likewise, in a search with shorter runs
    search: list[tuple[float, float | None]] = field(default_factory=list)  # rates and scores


@dataclass
class Plan:
    variants: list[Variant]
    folds: list[int | None]
    seeds: list[int]
    rates: list[float]  # to search, rising
    search_steps: int | None

    def repeats(self) -> list[tuple[int | None, int]]:
        """The fold and the seed of each run of a variant."""
        return [(fold, seed) for seed, fold in product(self.seeds, self.folds)]

    def trial(self, variant: Variant, rate: float) -> tuple[Variant, int | None, int]:
        """A run of the search. At full length, it is also the first run at that rate."""
        return replace(variant, rate=rate, steps=self.search_steps), *self.repeats()[0]

    def possible_runs(self) -> Iterator[tuple[Variant, int | None, int]]:
        """Whichever rates win."""
        for variant in self.variants:
            yield from (self.trial(variant, rate) for rate in self.rates if self.search_steps)
            for each in [replace(variant, rate=rate) for rate in self.rates] or [variant]:
                yield from ((each, *repeat) for repeat in self.repeats())


def make_plan(config: DictConfig, models: dict[str, DictConfig], one_fold: bool) -> Plan:
    """`models` has a config for each model to compare; if it is empty, `config`'s model is used."""
    plain, variants = resolved(config), []
    for model, own in models.items() or [(None, config)]:
        theirs = resolved(own)
        usual = [theirs["decoder"]] if models else DECODERS
        decoders = distinct("decoders", usual if theirs["decoders"] is None else theirs["decoders"])
        for decoder in map(_decoder, decoders):
            both = f"{model} ({decoder['name']})" if len(decoders) > 1 else model
            variants.append(Variant(str(both) if model else decoder["name"], model, decoder, own))
    first, *others = (resolved(each.config) for each in variants)
    for variant, other in zip(variants[1:], others, strict=True):
        if _problem(other) != _problem(first):
            raise UserError(
                f"{variants[0].model} and {variant.model} have different tasks or data, so their "
                "scores cannot share a table. List models of one task, and choose data=."
            )

    data = first["data"]
    folds: list[int | None] = [None]
    if type(data.get("folds")) is int and data["folds"] > 0 and "fold" in data:
        folds = [data["fold"]] if one_fold else list(range(data["folds"]))
    enough = SEEDS[:1] if len(folds) > 1 else SEEDS
    seeds = distinct("seeds", enough if plain["seeds"] is None else plain["seeds"])
    for seed in seeds:
        require_seed(seed)
    rates = rates_to_search(plain["learning_rates"], plain["search_steps"])
    return Plan(variants, folds, seeds, rates, plain["search_steps"])


def rates_to_search(given: Any, steps: Any) -> list[float]:
    if given is None:
        if steps is not None:
            raise UserError("search_steps needs rates, as in 'learning_rates=[0.001,0.003,0.01]'.")
        return []
    rates = distinct("learning_rates", given)
    if not all(type(rate) in (int, float) and 0 < rate < math.inf for rate in rates):
        raise UserError(f"learning_rates must be numbers above 0, not {given}.")
    if len(set(rates)) < 2:
        raise UserError("learning_rates needs two rates or more. For just one, set optim.lr=.")
    if steps is not None:
        check_count("search_steps", steps, limit("search_steps", "compare"))
    return sorted(set(map(float, rates)))


def _problem(config: Config) -> tuple[Any, ...]:
    return config["data"], config["task"]["name"], config["task"].get("monitor")


def name_of(choice: Any) -> str:
    return str(choice.get("name") if isinstance(choice, dict) else choice)


def distinct(key: str, given: Any) -> list[Any]:
    values = given if isinstance(given, list) else [given]
    if not 0 < len(values) <= MAX_LISTED or len(set(map(name_of, values))) < len(values):
        raise UserError(f"{key} must list 1 to {MAX_LISTED} different values, not {given}.")
    return values


def _decoder(choice: Any) -> Config:
    """The section that `decoder=` would give, with any arguments that came with the name."""
    name, given = name_of(choice), choice if isinstance(choice, dict) else {}
    if not registry.is_built_in(registry.lookup("decoder", name)):
        given = registry.plain_defaults(registry.keywords("decoder", name)) | given
    return {"name": name} | given


def folder_of(home: Path, variant: Variant, fold: int | None, seed: int) -> Path:
    levels = {"lr": variant.rate, "steps": variant.steps, "fold": fold, "seed": seed}
    named = (f"{name}_{value}" for name, value in levels.items() if value is not None)
    return home.joinpath(variant.model or "", variant.decoder["name"], *named)


def run_config(home: Path, variant: Variant, fold: int | None, seed: int) -> DictConfig:
    """The config that `train` takes. Refuses a run that was begun with another."""
    folder = folder_of(home, variant, fold, seed)
    started = (folder / run_folder.CONFIG).exists()
    where = {"run_dir": None, "resume" if started else "run_dir": escape(str(folder))}
    data = {} if fold is None else {"data": {"fold": fold}}
    own = merged(variant.config, {"seed": seed} | where | data)
    OmegaConf.set_struct(own, False)
    own.decoder = variant.decoder
    if variant.rate is not None:
        own.optim.lr = variant.rate
    if variant.steps is not None:
        own.trainer.max_steps, own.trainer.max_epochs = variant.steps, None
    for key in OWN_KEYS:
        del own[key]
    record = records.read(folder)
    if started:
        changes = _changes(resolved(run_folder.read_config(folder)), resolved(own))
    else:
        changes = record.changes(resolved(own)) if record else []
    if changes:
        raise UserError(
            f"{folder} was trained with other settings, so it cannot be compared with new runs: "
            f"this command changes {changes[0]}. Repeat its settings, or name another run_dir."
        )
    return own


def _changes(saved: Config, config: Config) -> list[str]:
    """Data may have moved, but while the old folder is there, a new one may hold other images."""
    changes = changes_to_result(saved, config)
    for key, old in saved["data"].items():
        new = config["data"].get(key)
        is_there = is_location(key) and old and Path(old).exists()
        if is_there and Path(old).resolve() != Path(new or "").resolve():
            changes.append(f"data.{key} from {old} to {new}")
    return changes
