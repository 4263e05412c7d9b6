"""The model zoo's tables of the rows that compare decoders."""

import statistics
from collections.abc import Callable

from zoo_tables import pictures

from unpoolx.comparison.costs import Costs
from unpoolx.comparison.markup import markdown_table
from unpoolx.comparison.table import Row, as_markdown, findings, shown
from unpoolx.zoo.records import NOT_RUN, Result, rows_of


def compared(result: Result) -> list[Row]:
    return [Row(**row | {"costs": Costs(**row["costs"])}) for row in result["comparison"]["rows"]]


def decoder_table() -> str:
    ((name, _, result),) = rows_of("decoders")
    if result is None:
        return f"`{name}`: {NOT_RUN}."
    rows, summary = compared(result), result["comparison"]
    later = {key: summary[key] for key in ("leading", "about_intervals") if key in summary}
    lines = findings(rows, summary["monitor"], summary["higher_is_better"], **later)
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


def what_where_table() -> str:
    decoders = ["switch", "zero", "nearest", "transpose"]
    body = []
    for name, row, result in rows_of("what_where"):
        cells = {each.decoder: each.cell("mse") for each in compared(result)} if result else {}
        errors = [cells.get(each, NOT_RUN) for each in decoders]
        body.append([row.title, f"`{name}`", *errors, pictures(name)])
    return markdown_table(["Pool", "Name", *decoders, "Pictures"], body)


BLOCKS: dict[str, Callable[[], str]] = {
    "decoders": decoder_table,
    "decoder_curves": decoder_curves,
    "what_where": what_where_table,
}
