"""Write the tables of the docs and the README from the files in results/."""

import re
import statistics
from collections.abc import Callable
from typing import Any

import baseline_tables
import speed_tables
from zoo_rows import RESULTS, ROOT, ROWS, ZooRow, read_result

from unpoolx.comparison.costs import Costs
from unpoolx.comparison.markup import markdown_table
from unpoolx.comparison.table import Row, as_markdown, findings, label, shown

PAGES = (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
NOT_RUN = "not run"
SEGMENTATION = ("global_accuracy", "class_accuracy", "miou", "boundary_f1")
BASELINES = {"nearest_view_mse": "MSE of the nearest view"}

Result = dict[str, Any]
Entry = tuple[str, ZooRow, Result | None]


def rows_of(section: str) -> list[Entry]:
    return [(name, row, read_result(name)) for name, row in ROWS.items() if row.section == section]


def shipped() -> list[Entry]:
    return [(name, row, result) for name, row, result in rows_of("camvid") if row.ships and result]


def cell(row: ZooRow, result: Result | None, score: str) -> str:
    style = "mse" if score in BASELINES else score
    ours = NOT_RUN if result is None else shown(style, result["scores"][score])
    return f"{ours} ({shown(score, row.published[score])})" if score in row.published else ours


def score_table(rows: list[Entry], *scores: str) -> str:
    body = [
        [row.title, f"`{name}`", *(cell(row, result, score) for score in scores)]
        for name, row, result in rows
    ]
    titles = [BASELINES.get(score) or label(score) for score in scores]
    return markdown_table(["", "Name", *titles], body)


def compared(result: Result) -> list[Row]:
    return [Row(**row | {"costs": Costs(**row["costs"])}) for row in result["comparison"]["rows"]]


def pictures(name: str) -> str:
    return ", ".join(
        f"[{kind.replace('_', ' ')}](../results/runs/{name}_{kind}.png)"
        for kind in ROWS[name].pictures
        if (RESULTS / f"{name}_{kind}.png").exists()
    )


def generator_table() -> str:
    rows = rows_of("generator")
    links = (f"- {row.title}: {pictures(name)}." for name, row, _ in rows if pictures(name))
    return "\n".join([score_table(rows, "mse", "nearest_view_mse", "mask_iou"), "", *links])


def decoder_table() -> str:
    ((name, _, result),) = rows_of("decoders")
    if result is None:
        return f"`{name}`: {NOT_RUN}."
    rows = compared(result)
    lines = findings(rows, "miou", higher_is_better=True)
    config = result["config"]
    size, crop = (
        "x".join(map(str, each)) for each in (config["task"]["size"], config["augment"]["crop"])
    )
    method = (
        f"Width {config['model']['width']}, images at {size}, {result['steps']:,} steps of "
        f"{config['trainer']['batch_size']} crops of {crop}, seeds {result['seeds']}. Training ms "
        "is for one crop, and the other costs for one image. Times are rough medians of a few "
        f"calls, on {result['timed_on']}."
    )
    return f"{as_markdown(rows)}\n\n{lines}\n\n{method} Pictures: {pictures(name)}."


def decoder_curves() -> str:
    """The second half of training, which shows whether the curves had flattened."""
    ((name, _, result),) = rows_of("decoders")
    if result is None:
        return f"`{name}`: {NOT_RUN}."
    rows = compared(result)
    steps = [step for step, _ in rows[0].curves[0] if 2 * step >= result["steps"]]
    body = []
    for row in rows:
        means = (statistics.fmean(dict(curve)[step] for curve in row.curves) for step in steps)
        body.append([row.decoder, *(shown("miou", mean) for mean in means)])
    return markdown_table(["Step", *(f"{step:,}" for step in steps)], body)


def partial_curves() -> str:
    lines = []
    for name, row, result in rows_of("camvid"):
        if result and name.endswith("_partial"):
            curve = result["curves"][-1]
            scores = ", ".join(shown("miou", point["miou"]) for point in curve)
            lines.append(f"- {row.title}, every {curve[0]['step']} steps: {scores}.")
    return "\n".join(lines)


def what_where_table() -> str:
    decoders = ["switch", "zero", "nearest", "transpose"]
    body = []
    for name, row, result in rows_of("what_where"):
        cells = {each.decoder: each.cell("mse") for each in compared(result)} if result else {}
        errors = [cells.get(each, NOT_RUN) for each in decoders]
        body.append([row.title, f"`{name}`", *errors, pictures(name)])
    return markdown_table(["Pool", "Name", *decoders, "Pictures"], body)


def run_table() -> str:
    body = []
    for name, row in ROWS.items():
        cells = [NOT_RUN, "", "", ""]
        if result := read_result(name):
            bound = "under " if result["busy_machine"] else ""
            minutes = f"{bound}{-(-result['seconds'] // 60):.0f}"
            cells = [f"{result['steps']:,}", minutes, result["hardware"], result["commit"]]
        body.append([f"`{name}`", f"`{row.command}`", *cells])
    return markdown_table(["Name", "Overrides", "Steps", "Minutes", "Hardware", "Commit"], body)


def unrun_recipes() -> str:
    run = " ".join(f"{row.command} " for name, row in ROWS.items() if read_result(name))
    if any(baseline_tables.RESULTS.glob("baselines_*.json")):
        run += " experiment=small_set "
    recipes = sorted(file.stem for file in (ROOT / "configs" / "experiment").glob("*.yaml"))
    return ", ".join(f"`{name}`" for name in recipes if f"experiment={name} " not in run) + "."


BLOCKS: dict[str, Callable[[], str]] = {
    "shipped": lambda: score_table(shipped(), *SEGMENTATION),
    "camvid": lambda: score_table(rows_of("camvid"), *SEGMENTATION),
    "partial": partial_curves,
    "decoders": decoder_table,
    "decoder_curves": decoder_curves,
    "what_where": what_where_table,
    "labels": lambda: score_table(rows_of("labels"), "error_rate"),
    "cntk": lambda: score_table(rows_of("cntk"), "rmse"),
    "generator": generator_table,
    "runs": run_table,
    "unrun": unrun_recipes,
    **baseline_tables.BLOCKS,
    **speed_tables.BLOCKS,
}


def filled(text: str) -> str:
    """`text` with each block between <!-- results: NAME --> and <!-- end --> made afresh."""
    return re.sub(
        r"(<!-- results: (\w+) -->).*?(<!-- end -->)",
        lambda found: f"{found[1]}\n{BLOCKS[found[2]]()}\n{found[3]}",
        text,
        flags=re.DOTALL,
    )


def write() -> None:
    for page in PAGES:
        page.write_text(filled(page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    write()
