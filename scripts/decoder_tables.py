"""The model zoo's tables of the rows that compare decoders."""

from collections.abc import Callable
from dataclasses import replace

from zoo_tables import pictures

from unpoolx.comparison.costs import Costs
from unpoolx.comparison.markup import markdown_table
from unpoolx.comparison.table import Row, as_markdown, findings
from unpoolx.zoo.records import NOT_RUN, Result, rows_of
from unpoolx.zoo.rows import ZooRow


def compared(result: Result) -> list[Row]:
    return [Row(**row | {"costs": Costs(**row["costs"])}) for row in result["comparison"]["rows"]]


def comparison(name: str, row: ZooRow, result: Result) -> str:
    """With the row's score and boundary F1. Its file has the other scores."""
    summary, config = result["comparison"], result["config"]
    kept = (row.score, "boundary_f1", "boundary_f1_bounds")
    rows = [
        replace(each, scores={key: each.scores[key] for key in kept if key in each.scores})
        for each in compared(result)
    ]
    about = {key: summary[key] for key in summary.keys() & {"about_intervals"}}
    method = summary.get("method") or (
        f"Each run took {result['steps']:,} steps of {config['trainer']['batch_size']}. Times are "
        "rough medians, of training for one crop and of inference for one image."
    )
    height, width = config["augment"]["crop"]
    parts = [
        f"### {row.title}",
        as_markdown(rows, [row.score]),
        findings(rows, row.score, summary["higher_is_better"], **about),
        f"`{name}` has width {config['model']['width']} and trains on {height}x{width} crops. "
        f"{method} Timed on {result['timed_on']}. Pictures: {pictures(name)}.",
    ]
    return "\n\n".join(parts)


def decoder_tables() -> str:
    entries = rows_of("decoders")
    parts = [comparison(name, row, result) for name, row, result in entries if result]
    unrun = ", ".join(f"`{name}`" for name, _, result in entries if not result)
    return "\n\n".join(parts + [f"**Not run:** {unrun}."] * bool(unrun))


def what_where_table() -> str:
    decoders = ["switch", "zero", "nearest", "transpose"]
    body = []
    for name, row, result in rows_of("what_where"):
        cells = {each.decoder: each.cell("mse") for each in compared(result)} if result else {}
        errors = [cells.get(each, NOT_RUN) for each in decoders]
        body.append([row.title, f"`{name}`", *errors, pictures(name)])
    return markdown_table(["Pool", "Name", *decoders, "Pictures"], body)


BLOCKS: dict[str, Callable[[], str]] = {
    "decoders": decoder_tables,
    "what_where": what_where_table,
}
