"""Run rows of the zoo side by side on one GPU, and record each as it ends. Repeat it to resume.

python scripts/reproduce_together.py ROW ROW ... data.root=DIR --jobs 8 --record

One small network leaves a card idle most of the time. Here each run is a process of its own, also
each run of a comparison. Keys go to every row, and model.pretrained= to those that read one.
"""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from reproduce import record

from unpoolx.commands import reproduce
from unpoolx.commands.main import run_command
from unpoolx.comparison import single_runs
from unpoolx.comparison.plan import Plan, Variant, folder_of
from unpoolx.engine.allocator import keep_heap_pages
from unpoolx.engine.distributed import choose_device
from unpoolx.errors import UserError
from unpoolx.files import write_json
from unpoolx.zoo import environment, guards
from unpoolx.zoo.running import RowRun


class Pool:
    """Runs calls in order, so many at a time, each in a new process that writes to its own log."""

    def __init__(self, jobs: int, logs: Path) -> None:
        self.threads, self.logs = ThreadPoolExecutor(jobs), logs
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload(["__main__", "torchvision"])
        logs.mkdir(parents=True, exist_ok=True)

    def submit(self, title: object, work: Callable[..., Any], *arguments: Any) -> Future:
        log = self.logs / f"{str(title).replace(os.sep, '.')}.log"

        def call() -> Any:
            with ProcessPoolExecutor(1, self.context) as process:
                result = process.submit(_logged, log, work, *arguments).result()
            print(f"Finished {title}", flush=True)
            return result

        return self.threads.submit(call)


def _logged(log: Path, work: Callable[..., Any], *arguments: Any) -> Any:
    multiprocessing.set_start_method("fork", force=True)  # for loader workers
    keep_heap_pages()
    with log.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    return work(*arguments)


def _prepare(run: RowRun, keys: dict[str, str]) -> Plan | None:
    """Refuse what `reproduce` would, before any training. Returns a comparison's plan."""
    overrides = guards.checked_overrides(run.name, run.row, run.folder, keys)
    if not run.row.compares:
        return None
    plans: list[Plan] = []
    reproduce.run_on_whole_data(
        "compare",
        [*run.row.overrides, *overrides],
        carry_out=lambda config, plan, on_start: plans.append(plan),
    )
    machine = environment.hardware(choose_device(keys.get("trainer.device", "auto")))
    write_json(run.folder / environment.FILE, environment.of_run(run.folder, machine, True))
    return plans[0]


def _reproduce(run: RowRun, keys: dict[str, str]) -> None:
    words = [run.name, f"run_dir={run.folder}", *(f"{key}={keys[key]}" for key in keys)]
    run_command("reproduce", [*words, "--busy"])


def _train_variant(pool: Pool, run: RowRun, plan: Plan, variant: Variant) -> None:
    name, comparison = Path(run.name), (run.folder, plan)

    def finish(runs: list[tuple[Variant, int | None, int]], scored: bool) -> None:
        futures = [
            pool.submit(folder_of(name, *each), single_runs.finish, *comparison, *each, scored)
            for each in runs
        ]
        for future in futures:
            future.result()

    if plan.rates:
        finish([plan.trial(variant, rate) for rate in plan.rates], False)
        search = pool.submit(name / variant.title, single_runs.at_best_rate, *comparison, variant)
        variant = search.result()
    finish([(variant, *repeat) for repeat in plan.repeats()], True)


def _finish_row(pool: Pool, run: RowRun, keys: dict[str, str], plan: Plan | None) -> RowRun:
    if plan:
        with ThreadPoolExecutor(len(plan.variants)) as threads:
            list(threads.map(lambda each: _train_variant(pool, run, plan, each), plan.variants))
    pool.submit(run.name, _reproduce, run, keys).result()
    return run


def _keys_of(run: RowRun, keys: dict[str, str]) -> dict[str, str]:
    reads_it = run.row.config()["model"].get("pretrained")
    return {key: value for key, value in keys.items() if reads_it or key != "model.pretrained"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="+", metavar="ROW key=value")
    parser.add_argument("--jobs", type=int, default=4, help="runs at a time")
    parser.add_argument("--record", action="store_true", help="rewrite results, weights and docs")
    options = parser.parse_intermixed_args()
    keys = dict(word.split("=", 1) for word in options.words if "=" in word)
    home = Path(keys.pop("run_dir", "runs")).absolute()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    pool = Pool(options.jobs, home / "logs")
    try:
        runs = [RowRun.under(home, word) for word in options.words if "=" not in word]
        rows = [(run, _keys_of(run, keys)) for run in runs]
        plans = [pool.submit(f"{row[0].name}.plan", _prepare, *row) for row in rows]
        work = [(*row, plan.result()) for row, plan in zip(rows, plans, strict=True)]
    except UserError as error:
        sys.exit(f"Error: {error}")

    failed = []
    with ThreadPoolExecutor(len(work)) as threads:
        futures = {threads.submit(_finish_row, pool, *row): row[0].name for row in work}
        for future in as_completed(futures):
            if failure := future.exception():
                print(f"{futures[future]} failed: {failure}", flush=True)
                failed.append(futures[future])
            elif options.record:
                record(future.result())
    if failed:
        sys.exit(f"Error: {', '.join(failed)} failed. The logs are in {pool.logs}.")


if __name__ == "__main__":
    main()
