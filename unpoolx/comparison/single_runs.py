"""The runs of a comparison one at a time, for callers that share them among processes."""

from functools import cache
from pathlib import Path

from unpoolx import data
from unpoolx.comparison import records
from unpoolx.comparison.plan import Plan, Variant, folder_of
from unpoolx.comparison.running import Runner
from unpoolx.data.source import Source
from unpoolx.engine.build import arguments, resolved
from unpoolx.engine.settings import TrainerSettings
from unpoolx.engine.stopping import Stop
from unpoolx.engine.world import join_world
from unpoolx.errors import UserError
from unpoolx.settings import parse


def finish(home: Path, variant: Variant, fold: int | None, seed: int, scored: bool) -> None:
    config = resolved(variant.config)
    settings = parse(TrainerSettings, "trainer", config["trainer"])

    @cache
    def source_of(fold: int | None) -> Source:
        section = config["data"] | ({} if fold is None else {"fold": fold})
        return data.create(section["name"], **arguments(section))

    with join_world(settings.device) as world:
        runner = Runner(home, world, settings, Stop(settings.max_minutes), lambda: None, source_of)
        split = config["split"] or "test"
        runner._finish("Run", variant, fold, seed, split if scored else None)


def best_rate(home: Path, plan: Plan, variant: Variant) -> float:
    tried = {rate: records.read(folder_of(home, *plan.trial(variant, rate))) for rate in plan.rates}
    scores = {rate: run.validation for rate, run in tried.items() if run and run.validation}
    if not scores:
        raise UserError(f"{variant.title} diverged at all learning_rates. Add a lower one.")
    return max(scores, key=scores.__getitem__)
