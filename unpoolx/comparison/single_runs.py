"""The runs of a comparison one at a time, for callers that share them among processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unpoolx.comparison.plan import Plan, Variant
from unpoolx.comparison.running import Runner
from unpoolx.engine.distributed import join_world


def finish(
    home: Path, plan: Plan, variant: Variant, fold: int | None, seed: int, scored: bool
) -> None:
    with _runner(home, plan) as runner:
        runner.finish("Run", variant, fold, seed, scored)


def at_best_rate(home: Path, plan: Plan, variant: Variant) -> Variant:
    with _runner(home, plan) as runner:
        return runner.at_best_rate(variant)


@contextmanager
def _runner(home: Path, plan: Plan) -> Iterator[Runner]:
    with join_world(plan.variants[0].config.trainer.device) as world:
        yield Runner(home, plan, world)
