"""The model zoo's tables of the rows that compare decoders."""

from collections.abc import Callable
from dataclasses import replace

from zoo_tables import pictures

from unpoolx.comparison.costs import Costs
from unpoolx.comparison.markup import markdown_table
from unpoolx.comparison.table import Row, as_cells, label, rates_at_an_edge, shown, verdict
from unpoolx.zoo.records import NOT_RUN, Result, read_result, rows_of
from unpoolx.zoo.rows import ZooRow

REFERENCE = "switch"


def compared(result: Result) -> list[Row]:
    return [Row(**row | {"costs": Costs(**row["costs"])}) for row in result["comparison"]["rows"]]


def difference(row: Row, reference: Row, score: str) -> str:
    """In points, with its interval; in bold if that leaves out zero."""
    if row is reference:
        return ""
    points = f"{100 * (row.mean(score) - reference.mean(score)):+.1f}"
    if not (ends := row.intervals.get(score, {}).get(reference.name)):
        return points
    low, high = (100 * end for end in ends)
    return f"{f'**{points}**' if low * high > 0 else points} ({low:.1f} to {high:.1f})"


def table(rows: list[Row], score: str) -> str:
    """With `score` and boundary F1, each beside its difference. The row's file has the others."""
    kept = (score, "boundary_f1", "boundary_f1_bounds")
    rows = [
        replace(each, scores={key: each.scores[key] for key in kept if key in each.scores})
        for each in rows
    ]
    (reference,) = (each for each in rows if each.name == REFERENCE)
    header, *body = as_cells(rows, [score])
    for each in kept[:2]:
        column = header.index(label(each)) + 1
        header.insert(column, f"Against {REFERENCE}")
        for cells, row in zip(body, rows, strict=True):
            cells.insert(column, difference(row, reference, each))
    return markdown_table(header, body)


def comparison(name: str, row: ZooRow, result: Result) -> str:
    rows, config = compared(result), result["config"]
    height, width = config["augment"]["crop"]
    monitor = label(config["task"]["monitor"]).removesuffix(" %").replace("Mean", "mean")
    sentences = [
        f"`{name}` has width {config['model']['width']}, and {result['steps']:,} steps of "
        f"{config['trainer']['batch_size']} crops of {height}x{width}.",
        f"Its choices were made on validation {monitor}.",
        *rates_at_an_edge(rows),
        f"Timed on {result['timed_on']}. Pictures: {pictures(name)}.",
    ]
    return f"### {row.title}\n\n{table(rows, row.score)}\n\n{' '.join(sentences)}"


def decoder_tables() -> str:
    entries = rows_of("decoders")
    parts = [comparison(name, row, result) for name, row, result in entries if result]
    unrun = ", ".join(f"`{name}`" for name, _, result in entries if not result)
    return "\n\n".join(parts + [f"**Not run:** {unrun}."] * bool(unrun))


def answer_table() -> str:
    """`switch` against zero-fill and a transposed convolution, in each comparison of the three."""
    body: list[list[str]] = []
    for _, row, result in rows_of("decoders"):
        if not result:
            continue
        rows = {each.name.removeprefix("dense_"): each for each in compared(result)}
        for score in [row.score] if body else [row.score, "boundary_f1"]:
            own = shown(score, rows[REFERENCE].mean(score))
            gaps = (
                difference(rows[name], rows[REFERENCE], score) for name in ("zero", "transpose")
            )
            body.append([row.title, label(score), own, *gaps])
    return markdown_table(["", "Score", "`switch`", "`zero`", "Transposed convolution"], body)


def start_table() -> str:
    """Validation mIoU of each decoder of SegNet, by its start and its learning rate."""
    starts = {"identity": "decoders_camvid_segnet", "random": "decoders_camvid_segnet_random_start"}
    searches = {
        (row.name, start): {rate: shown("miou", score or 0) for rate, score in row.search}
        for start, name in starts.items()
        if (result := read_result(name))
        for row in compared(result)
    }
    rates = sorted({rate for search in searches.values() for rate in search})
    body = [[*key, *(each.get(rate, "") for rate in rates)] for key, each in searches.items()]
    header = ["Decoder", "Start", *(f"Rate {rate:g}" for rate in rates)]
    return markdown_table(header, body) if body else "Not run."


def what_where_table() -> str:
    decoders = ["switch", "zero", "nearest", "transpose"]
    body = []
    for name, row, result in rows_of("what_where"):
        cells = {each.decoder: each.cell("mse") for each in compared(result)} if result else {}
        errors = [cells.get(each, NOT_RUN) for each in decoders]
        body.append([row.title, f"`{name}`", *errors, pictures(name)])
    return markdown_table(["Pool", "Name", *decoders, "Pictures"], body)


def generator_table() -> str:
    if not (result := read_result("decoders_furniture")):
        return "Not run."
    scores, rows = ("mse", "grid_mse", "mask_iou"), compared(result)
    body = [[row.name, *map(row.cell, scores)] for row in rows]
    table = markdown_table(["Decoder", *map(label, scores)], body)
    return f"{table}\n\n{verdict(rows, 'mse', False)} {verdict(rows, 'grid_mse', False)}"


BLOCKS: dict[str, Callable[[], str]] = {
    "decoders": decoder_tables,
    "decoder_answer": answer_table,
    "decoder_starts": start_table,
    "generator_decoders": generator_table,
    "what_where": what_where_table,
}
